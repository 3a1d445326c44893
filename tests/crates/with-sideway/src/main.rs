//! Moves checked data with the `sideway` crate, by the classic verbs and by the extended ones.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::AddressHandleAttribute;
use sideway::ibverbs::completion::{GenericCompletionQueue, WorkCompletionStatus};
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::{DeviceContext, Mtu};
use sideway::ibverbs::queue_pair::{
    GenericQueuePair, PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState,
    SendOperationFlags, SetInlineData, SetScatterGatherEntry, WorkRequestFlags,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PORT: u8 = 1;
const ROUNDS: usize = 50;
const LENGTH: usize = 10_000;
const INLINE: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The parts of the one region: the source, and where each request puts its copy.
const SOURCE: usize = 0;
const WRITTEN: usize = 1;
const READ_BACK: usize = 2;
const RECEIVED: usize = 3;
const PARTS: usize = 4;

fn main() -> Result {
    let context = DeviceList::new()?.get(0).ok_or("no device")?.open()?;
    for (name, extended) in [("classic", false), ("extended", true)] {
        exchange(&context, extended)?;
        println!("sideway, {name} verbs: {ROUNDS} writes, reads and inline sends verified");
    }
    Ok(())
}

fn access() -> AccessFlags {
    AccessFlags::LocalWrite | AccessFlags::RemoteWrite | AccessFlags::RemoteRead
}

fn exchange(context: &Arc<DeviceContext>, extended: bool) -> Result {
    let pd = context.alloc_pd()?;
    let mut memory = vec![[0u8; LENGTH]; PARTS];
    let start = memory.as_mut_ptr() as usize;
    let address = |part: usize| (start + part * LENGTH) as u64;
    // SAFETY: `memory` outlives the region.
    let region = unsafe { pd.reg_mr(start, PARTS * LENGTH, access()) }?;

    let builder = context.create_cq_builder();
    let cq: GenericCompletionQueue = if extended {
        builder.build_ex()?.into()
    } else {
        builder.build()?.into()
    };
    let mut builder = pd.create_qp_builder();
    builder
        .setup_max_inline_data(INLINE as u32)
        .setup_send_cq(cq.clone())
        .setup_recv_cq(cq.clone())
        .setup_send_ops_flags(
            SendOperationFlags::Send | SendOperationFlags::Write | SendOperationFlags::Read,
        );
    let mut qp: GenericQueuePair = if extended {
        builder.build_ex()?.into()
    } else {
        builder.build()?.into()
    };
    connect_to_itself(context, &mut qp)?;

    for round in 0..ROUNDS {
        let bytes: [u8; LENGTH] = std::array::from_fn(|offset| (offset % 251 + round) as u8);
        memory[SOURCE] = bytes;
        let (key, length) = (region.lkey(), LENGTH as u32);
        let mut receives = qp.start_post_recv();
        // SAFETY: the parts are not touched again until all four requests have completed.
        unsafe {
            receives
                .construct_wr(0)
                .setup_sge(key, address(RECEIVED), length)
        };
        receives.post()?;

        let (mut sends, signaled) = (qp.start_post_send(), WorkRequestFlags::Signaled);
        // SAFETY: as above.
        unsafe {
            let write = sends
                .construct_wr(1, signaled)
                .setup_write(region.rkey(), address(WRITTEN));
            write.setup_sge(key, address(SOURCE), length);
            let read = sends
                .construct_wr(2, signaled)
                .setup_read(region.rkey(), address(WRITTEN));
            read.setup_sge(key, address(READ_BACK), length);
        }
        let send = sends
            .construct_wr(3, signaled | WorkRequestFlags::Inline)
            .setup_send();
        send.setup_inline_data(&bytes[..INLINE]);
        sends.post()?;

        assert_eq!(sorted_ids(&cq, 4), [0, 1, 2, 3]);
        assert!(
            memory[WRITTEN] == bytes && memory[READ_BACK] == bytes,
            "round {round} differs"
        );
        assert_eq!(memory[RECEIVED][..INLINE], bytes[..INLINE]);
    }
    Ok(())
}

fn sorted_ids(cq: &GenericCompletionQueue, count: usize) -> Vec<u64> {
    let (start, mut ids) = (Instant::now(), Vec::new());
    while ids.len() < count {
        assert!(start.elapsed() < TIME_LIMIT, "only {ids:?} completed");
        // An empty queue is one of this call's errors.
        for completion in cq.start_poll().into_iter().flatten() {
            assert_eq!(completion.status(), WorkCompletionStatus::Success as u32);
            ids.push(completion.wr_id());
        }
        std::thread::yield_now();
    }
    ids.sort_unstable();
    ids
}

fn connect_to_itself(context: &DeviceContext, qp: &mut GenericQueuePair) -> Result {
    let mut path = AddressHandleAttribute::new();
    path.setup_port(PORT)
        .setup_grh_src_gid_index(0)
        .setup_grh_dest_gid(&context.query_gid(PORT, 0)?)
        .setup_grh_hop_limit(1);
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::Init)
            .setup_pkey_index(0)
            .setup_port(PORT)
            .setup_access_flags(access()),
    )?;
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToReceive)
            .setup_address_vector(&path)
            .setup_path_mtu(Mtu::Mtu1024)
            .setup_dest_qp_num(qp.qp_number())
            .setup_rq_psn(0)
            .setup_max_dest_read_atomic(1)
            .setup_min_rnr_timer(12),
    )?;
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToSend)
            .setup_sq_psn(0)
            .setup_timeout(16)
            .setup_retry_cnt(7)
            .setup_rnr_retry(7)
            .setup_max_read_atomic(1),
    )?;
    Ok(())
}
