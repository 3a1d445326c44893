//! Layouts of the Linux uverbs commands that the qedr kernel driver serves.
