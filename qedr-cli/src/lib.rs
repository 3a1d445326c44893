//! The qedr command.
