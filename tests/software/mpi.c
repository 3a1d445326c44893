/* Point-to-point and collective MPI calls, from one word to past the rendezvous threshold. Every word is checked. */
#include <mpi.h>
#include <stdio.h>

enum { MAX_RANKS = 16, MAX_WORDS = 1 << 16 };

static int rank, ranks;
static unsigned out[MAX_RANKS * MAX_WORDS], in[MAX_RANKS * MAX_WORDS];

/* Differs by call, size, sender and place, so that a stale or misplaced word is wrong. */
static unsigned word(int call, int count, int sender, int index)
{
	return 2654435761u * (unsigned)(((index * MAX_RANKS + sender) << 2) + call) + count;
}

static void fill(int call, int count, int total)
{
	for (int i = 0; i < total; i++)
		out[i] = word(call, count, rank, i);
}

static void expect(const char *call, int count, int index, unsigned wanted)
{
	if (in[index] == wanted)
		return;
	fprintf(stderr, "rank %d, %s of %d words: word %d is %#x, not %#x\n", rank, call, count, index, in[index], wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void ring(int count)
{
	int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;

	fill(0, count, count);
	MPI_Sendrecv(out, count, MPI_UNSIGNED, right, 0, in, count, MPI_UNSIGNED, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		expect("MPI_Sendrecv", count, i, word(0, count, left, i));
}

static void all_to_all(int count)
{
	fill(1, count, count * ranks);
	MPI_Alltoall(out, count, MPI_UNSIGNED, in, count, MPI_UNSIGNED, MPI_COMM_WORLD);
	for (int i = 0; i < count * ranks; i++)
		expect("MPI_Alltoall", count, i, word(1, count, i / count, rank * count + i % count));
}

static void all_reduce(int count)
{
	fill(2, count, count);
	MPI_Allreduce(out, in, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		unsigned sum = 0;

		for (int sender = 0; sender < ranks; sender++)
			sum += word(2, count, sender, i);
		expect("MPI_Allreduce", count, i, sum);
	}
}

/* MPI's default handler ends the job at any error. */
int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MAX_RANKS) {
		fprintf(stderr, "at most %d ranks\n", MAX_RANKS);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}
	for (int count = 1; count <= MAX_WORDS; count *= 16) {
		ring(count);
		all_to_all(count);
		all_reduce(count);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("every word is right on %d ranks\n", ranks);
	return MPI_Finalize();
}
