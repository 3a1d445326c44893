# Tries every interleaving of the handovers between posting and polling threads.
.PHONY: loom
loom:
	RUSTFLAGS="--cfg loom" $(CARGO) test -p qedr-ring --test loom --target-dir target/loom
	RUSTFLAGS="--cfg loom" $(CARGO) test -p qedr-os-linux --lib --target-dir target/loom interleavings::
