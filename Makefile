# Each file in mk/ holds the targets of one test bed or one way to install.
CARGO ?= cargo

.PHONY: all
all:
	$(CARGO) build --release --workspace

include $(wildcard mk/*.mk)
