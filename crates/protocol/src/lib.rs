//! Messages between the preload library, the tool and the software card.
