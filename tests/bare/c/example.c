/* Sends bursts of messages from one software card to another, and checks every byte. */
#include "host.h"

enum { BURSTS = 100, BURST = 16, MESSAGE_SIZE = 64 };

static void make_message(char message[MESSAGE_SIZE], uint64_t id)
{
    memset(message, (int)id, MESSAGE_SIZE);
    snprintf(message, MESSAGE_SIZE, "message %llu", (unsigned long long)id);
}

static void post_burst(struct host *sender, struct host *receiver, uint64_t first_id)
{
    qedr_sge sources[BURST], targets[BURST];
    qedr_send sends[BURST];
    qedr_receive receives[BURST];
    for (size_t i = 0; i < BURST; i++) {
        char message[MESSAGE_SIZE];
        make_message(message, first_id + i);
        host_write(sender, i * MESSAGE_SIZE, message, MESSAGE_SIZE);
        sources[i] = host_sge(sender, i * MESSAGE_SIZE, MESSAGE_SIZE);
        targets[i] = host_sge(receiver, i * MESSAGE_SIZE, MESSAGE_SIZE);
        receives[i] = (qedr_receive){.id = first_id + i, .sges = &targets[i], .sge_count = 1};
        sends[i] = (qedr_send){
            .id = first_id + i, .opcode = QEDR_OP_SEND, .sges = &sources[i], .sge_count = 1};
    }
    /* One completion frees the whole burst. */
    sends[BURST - 1].flags = QEDR_FLAG_SIGNALED;

    qedr_status why;
    qedr_post_receive_burst(receiver->qp, receives, BURST, &why);
    TRY(why);
    qedr_post_send_burst(sender->qp, sends, BURST, &why);
    TRY(why);
}

static void reap_burst(struct host *sender, struct host *receiver, uint64_t first_id)
{
    qedr_completion done[BURST];
    CHECK(qedr_poll_burst(sender->cq, done, BURST, NULL) == 1 && done[0].status == 0);
    CHECK(qedr_poll_burst(receiver->cq, done, BURST, NULL) == BURST);
    for (size_t i = 0; i < BURST; i++) {
        char message[MESSAGE_SIZE];
        make_message(message, first_id + i);
        CHECK(done[i].status == 0 && done[i].id == first_id + i && done[i].length == MESSAGE_SIZE);
        CHECK(host_holds(receiver, i * MESSAGE_SIZE, message, MESSAGE_SIZE));
    }
}

int main(void)
{
    static struct host sender, receiver;
    cards *pair = hosts_open(&sender, &receiver);
    for (uint64_t id = 0; id < BURSTS * BURST; id += BURST) {
        post_burst(&sender, &receiver, id);
        CHECK(cards_run(pair) == 0);
        reap_burst(&sender, &receiver, id);
    }
    host_close(&sender);
    host_close(&receiver);
    printf("%d messages crossed between two software cards intact\n", BURSTS * BURST);
    return EXIT_SUCCESS;
}
