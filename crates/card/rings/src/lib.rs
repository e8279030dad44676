//! The software card's own reading of the rings, doorbells and records of each card.
