//! A preloaded stand-in for the qedr kernel driver, backed by a software card.
