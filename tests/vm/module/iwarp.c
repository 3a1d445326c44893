// SPDX-License-Identifier: GPL-2.0-only
/*
 * iWARP's connections, as qed presents them. There is no TCP and no iWARP wire: both ends are on
 * this card, and the model's RC transport joins their QPs.
 *
 * Nor is there qed's timeout. If Linux drops a request unanswered, for a full backlog or a listener
 * that is going, the caller waits until the guest ends.
 */
#include "stand_in.h"

enum { MTU = 4096, MAX_READS = 32, ACK_TIMEOUT_MS = 1000, RETRIES = 7 };

struct end {
	struct end *peer;
	struct qed_rdma_qp *qp;
	iwarp_event_handler handler;
	void *context;
	struct qed_iwarp_cm_info info;
	/* From the peer. Linux's connection manager has a byte for the length. */
	u8 private_data[U8_MAX];
	/* Between the event that completes the connection and the one that closes it. */
	bool is_open;
	/* qedr has had the last event, and has forgotten this end. */
	bool is_over;
};

struct listener {
	struct list_head link;
	struct qed_iwarp_listen_in terms;
};

struct notice {
	struct work_struct work;
	struct qed_iwarp_cm_event_params event;
};

static DEFINE_SPINLOCK(lock);
static LIST_HEAD(listeners);
/* qedr answers events with commands, so they come later, in order. */
static struct workqueue_struct *notices;

static void deliver(struct work_struct *work)
{
	struct notice *notice = container_of(work, struct notice, work);
	struct qed_iwarp_cm_event_params *event = &notice->event;
	struct end *end = event->ep_context;
	bool completes = event->event == QED_IWARP_EVENT_ACTIVE_COMPLETE || event->event == QED_IWARP_EVENT_PASSIVE_COMPLETE;

	end->handler(end->context, event);
	end->is_over = event->event == QED_IWARP_EVENT_CLOSE || (completes && event->status);
	/* The two are one allocation. */
	if (end->is_over && end->peer->is_over)
		kfree(min(end, end->peer));
	kfree(notice);
}

static void tell(struct end *end, enum qed_iwarp_event_type type, int status)
{
	struct notice *notice = kmalloc(sizeof(*notice), GFP_ATOMIC);

	if (WARN_ON(!notice))
		return;
	notice->event = (struct qed_iwarp_cm_event_params){ type, &end->info, end, status };
	INIT_WORK(&notice->work, deliver);
	queue_work(notices, &notice->work);
}

static struct qp_change change_to(enum qed_roce_qp_state state)
{
	struct qp_change change;

	memset(&change, U8_MAX, sizeof(change));
	change.state = state;
	change.notify_drained = false;
	return change;
}

/* It fails if a program has ended the QP meanwhile. */
static int join(struct end *end)
{
	struct qp_change change = change_to(QED_ROCE_QP_STATE_RTR), start = change_to(QED_ROCE_QP_STATE_RTS);

	change.access = remote_access(true, true, true);
	change.peer_qp = QP_NUMBER_PREFIX | end->peer->qp->icid;
	change.mtu = MTU;
	change.max_reads_in = change.max_reads_out = MAX_READS;
	change.ack_timeout_ms = ACK_TIMEOUT_MS;
	change.retry_count = RETRIES;
	write_gid(change.source_gid, end->info.local_ip, end->info.ip_version == QED_TCP_IPV4);
	write_gid(change.destination_gid, end->info.remote_ip, end->info.ip_version == QED_TCP_IPV4);
	return command_with(MODIFY_QP, end->qp->icid, &change) ?: command_with(MODIFY_QP, end->qp->icid, &start);
}

/* Draining closes a connection in good order, and an error resets it. Both flush the QP. */
int iwarp_move(struct qed_rdma_qp *qp, enum qed_roce_qp_state state)
{
	struct qp_change change = change_to(state == QED_ROCE_QP_STATE_INIT ? state : QED_ROCE_QP_STATE_ERR);
	unsigned long flags;
	struct end *end;
	int status;

	spin_lock_irqsave(&lock, flags);
	status = command_with(MODIFY_QP, qp->icid, &change);
	if ((end = qp->end)) {
		qp->end = NULL;
		end->is_open = false;
		if (end->peer->is_open)
			tell(end->peer, QED_IWARP_EVENT_DISCONNECT, state == QED_ROCE_QP_STATE_SQD ? 0 : -ECONNRESET);
		tell(end, QED_IWARP_EVENT_CLOSE, 0);
	}
	spin_unlock_irqrestore(&lock, flags);
	return status;
}

/* qedr answers the disconnection by ending the QP, which the peer then hears of. */
void iwarp_fail(struct qed_rdma_qp *qp, enum qed_iwarp_event_type cause)
{
	unsigned long flags;

	spin_lock_irqsave(&lock, flags);
	if (qp->end) {
		tell(qp->end, cause, 0);
		tell(qp->end, QED_IWARP_EVENT_DISCONNECT, -ECONNRESET);
	}
	spin_unlock_irqrestore(&lock, flags);
}

/* qed reports the limits on reads in a request as the peer gave them, and swaps those in a reply. */
static void hand_over(struct end *to, const void *data, u16 length, u8 ord, u8 ird)
{
	to->info.private_data_len = min_t(u16, length, sizeof(to->private_data));
	to->info.private_data = memcpy(to->private_data, data, to->info.private_data_len);
	to->info.ord = ord;
	to->info.ird = ird;
}

static struct listener *listener_for(const struct qed_iwarp_cm_info *call)
{
	struct listener *each;

	list_for_each_entry(each, &listeners, link) {
		const u32 *address = each->terms.ip_addr;

		if (each->terms.port == call->remote_port && each->terms.ip_version == call->ip_version &&
		    (!memchr_inv(address, 0, sizeof(call->remote_ip)) || !memcmp(address, call->remote_ip, sizeof(call->remote_ip))))
			return each;
	}
	return NULL;
}

static int connect(void *card, struct qed_iwarp_connect_in *in, struct qed_iwarp_connect_out *out)
{
	struct end *active = kcalloc(2, sizeof(*active), GFP_KERNEL), *passive = active + 1;
	const struct qed_iwarp_cm_info *call = &in->cm_info;
	struct listener *listener;

	if (!active)
		return -ENOMEM;
	*active = (struct end){ passive, in->qp, in->event_cb, in->cb_context, *call };
	hand_over(active, NULL, 0, 0, 0);
	passive->peer = out->ep_context = active;
	passive->info = (struct qed_iwarp_cm_info){
		.ip_version = call->ip_version, .local_port = call->remote_port, .remote_port = call->local_port,
	};
	memcpy(passive->info.local_ip, call->remote_ip, sizeof(call->remote_ip));
	memcpy(passive->info.remote_ip, call->local_ip, sizeof(call->local_ip));
	hand_over(passive, call->private_data, call->private_data_len, call->ord, call->ird);

	spin_lock_irq(&lock);
	if ((listener = listener_for(call))) {
		passive->handler = listener->terms.event_cb;
		passive->context = listener->terms.cb_context;
		tell(passive, QED_IWARP_EVENT_MPA_REQUEST, 0);
	} else {
		passive->is_over = true;
		tell(active, QED_IWARP_EVENT_ACTIVE_COMPLETE, -ECONNREFUSED);
	}
	spin_unlock_irq(&lock);
	return 0;
}

static void complete_both(struct end *passive, int status)
{
	tell(passive, QED_IWARP_EVENT_PASSIVE_COMPLETE, status);
	tell(passive->peer, QED_IWARP_EVENT_ACTIVE_COMPLETE, status);
}

static int accept(void *card, struct qed_iwarp_accept_in *in)
{
	struct end *passive = in->ep_context, *active = passive->peer;

	passive->qp = in->qp;
	passive->context = in->cb_context;
	hand_over(active, in->private_data, in->private_data_len, in->ird, in->ord);
	spin_lock_irq(&lock);
	if (join(active) || join(passive)) {
		complete_both(passive, -ECONNRESET);
	} else {
		active->qp->end = active;
		passive->qp->end = passive;
		active->is_open = passive->is_open = true;
		tell(active, QED_IWARP_EVENT_ACTIVE_MPA_REPLY, 0);
		complete_both(passive, 0);
	}
	spin_unlock_irq(&lock);
	return 0;
}

static int reject(void *card, struct qed_iwarp_reject_in *in)
{
	struct end *passive = in->ep_context;

	passive->context = in->cb_context;
	hand_over(passive->peer, in->private_data, in->private_data_len, 0, 0);
	complete_both(passive, -ECONNREFUSED);
	return 0;
}

/* qedr's answer to the reply, which the events after it have taken for granted. */
ANSWER(send_ready, 0, void *card, struct qed_iwarp_send_rtr_in *in)

static int listen(void *card, struct qed_iwarp_listen_in *in, struct qed_iwarp_listen_out *out)
{
	struct listener *listener = out->handle = kmalloc(sizeof(*listener), GFP_KERNEL);

	if (!listener)
		return -ENOMEM;
	listener->terms = *in;
	spin_lock_irq(&lock);
	list_add(&listener->link, &listeners);
	spin_unlock_irq(&lock);
	return 0;
}

static int stop_listening(void *card, void *handle)
{
	struct listener *listener = handle;

	spin_lock_irq(&lock);
	list_del(&listener->link);
	spin_unlock_irq(&lock);
	/* A request on its way names qedr's listener, which goes next. */
	flush_workqueue(notices);
	kfree(listener);
	return 0;
}

int add_iwarp_ops(struct qed_rdma_ops *ops)
{
	ops->iwarp_connect = connect;
	ops->iwarp_accept = accept;
	ops->iwarp_reject = reject;
	ops->iwarp_send_rtr = send_ready;
	ops->iwarp_create_listen = listen;
	ops->iwarp_destroy_listen = stop_listening;
	notices = alloc_ordered_workqueue(KBUILD_MODNAME, WQ_MEM_RECLAIM);
	return notices ? 0 : -ENOMEM;
}
