/* Cases that show that the harness itself notices a failure. */
#include <unistd.h>

#include "support/work.h"

CASE_WITHOUT_DEVICE(wrong_byte)
{
	uint8_t bytes[300];

	fill(bytes, sizeof bytes, 1);
	bytes[299] = 0;
	CHECK_FILLED(bytes, sizeof bytes, 1);
}

CASE_WITHOUT_DEVICE(no_device)
{
	puts("done");
}

CASE_WITHOUT_DEVICE(hang)
{
	pause();
}
