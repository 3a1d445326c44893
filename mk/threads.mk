# The long forms of the thread tests.
REQUESTS ?= 10000000

.PHONY: test-threads soak
test-threads: all
	@scripts/need-packages $(VERBS_PACKAGES)
	$(CC) -O2 -Wall -Wextra -pthread tests/programs/threads.c -libverbs -o $(RELEASE_DIR)/threads
	$(RELEASE_DIR)/qedr run --provider rust -- $(RELEASE_DIR)/threads $(REQUESTS)

# Threads on queues of exactly the needed depth, through the provider and then the safe API.
SOAK_SECONDS ?= 600
SOAK_SEED ?= 1
soak:
	@scripts/need-packages $(VERBS_PACKAGES)
	SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) \
	    $(CARGO) test --release -p qedr-tests --test threads --test api soak -- --nocapture
