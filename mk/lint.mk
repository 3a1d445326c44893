# Checks on the source that rustfmt and clippy do not make.
LAYERED_CRATES := qedr-os-linux/provider qedr-stand-in qedr-model

.PHONY: circles
# Prints the files that import one another in a circle, and fails on a circle of more than three.
circles:
	@scripts/need-packages python3
	@scripts/module-circles $(LAYERED_CRATES)
