// gloo RANK RANKS FOLDER events|polling: one rank of Gloo's allreduce over ibverbs.
// The ranks meet in FOLDER. Every word is checked.
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>

constexpr int MAX_WORDS = 1 << 16;

static uint64_t word(int count, int rank, int index)
{
	return 0x9e3779b97f4a7c15u * (index + 1) * (rank + 1) + count;
}

// A barrier that also waits for its own sends, and so for all earlier ones. Gloo aborts if an algorithm goes before those.
static void settle(gloo::Context &context)
{
	int slot = context.nextSlot(), out = 0, in;

	for (int other = 0; other < context.size; other++) {
		if (other == context.rank)
			continue;
		auto &pair = context.getPair(other);
		auto send = pair->createSendBuffer(slot, &out, sizeof out), receive = pair->createRecvBuffer(slot, &in, sizeof in);

		send->send();
		send->waitSend();
		receive->waitRecv();
	}
}

int main(int argc, char **argv)
{
	if (argc != 5) {
		fputs("usage: gloo RANK RANKS FOLDER events|polling\n", stderr);
		return 2;
	}
	int rank = std::stoi(argv[1]), ranks = std::stoi(argv[2]);
	auto device = gloo::transport::ibverbs::CreateDevice({ .name = "qedr0", .port = 1, .index = 0 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[3]);

	context->connectFullMesh(store, device);
	for (int other = 0; other < ranks; other++)
		if (other != rank && argv[4] == std::string("polling"))
			context->getPair(other)->setSync(true, true);
	for (int count = 1; count <= MAX_WORDS; count *= 16) {
		std::vector<uint64_t> words(count);
		gloo::AllreduceRing<uint64_t> allreduce(context, { words.data() }, count);

		for (int i = 0; i < count; i++)
			words[i] = word(count, rank, i);
		allreduce.run();
		for (int i = 0; i < count; i++) {
			for (int other = 0; other < ranks; other++)
				words[i] -= word(count, other, i);
			if (words[i]) {
				fprintf(stderr, "rank %d: word %d of %d is wrong\n", rank, i, count);
				return 1;
			}
		}
		settle(*context);
	}
	printf("every word is right on rank %d\n", rank);
}
