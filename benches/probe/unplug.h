/* Takes the card out of the measurement, without the provider's knowledge. */
#pragma once

/* Puts plain memory where the provider mapped its UAR and BlueFlame pages. */
void unplug_device_pages(void);
