//! Sends checked messages between two queue pairs with the `ibverbs` crate.

use std::error::Error;
use std::time::{Duration, Instant};

use ibverbs::{ibv_qp_type, ibv_wc};

const ROUNDS: usize = 100;
const STEP: usize = 331;
const TIME_LIMIT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let context = ibverbs::devices()?.get(0).ok_or("no device")?.open()?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(2, 0)?);
    let prepare = || {
        pd.create_qp(&cq, &cq, ibv_qp_type::IBV_QPT_RC)
            .set_gid_index(0)
            .set_timeout(16)
            .build()
    };
    let (near, far) = (prepare()?, prepare()?);
    let (near_end, far_end) = (near.endpoint(), far.endpoint());
    let (mut near, mut far) = (near.handshake(far_end)?, far.handshake(near_end)?);
    let (mut source, mut sink) = (
        pd.allocate::<u8>(ROUNDS * STEP)?,
        pd.allocate::<u8>(ROUNDS * STEP)?,
    );

    for round in 1..=ROUNDS {
        let length = round * STEP;
        for (offset, byte) in source.iter_mut().enumerate() {
            *byte = (offset % 251 + round) as u8;
        }
        // SAFETY: neither region is touched again until both requests have completed.
        unsafe {
            far.post_receive(&mut sink, .., 0)?;
            near.post_send(&mut source, ..length, 1)?;
        }
        let (start, mut done) = (Instant::now(), [None; 2]);
        while done.contains(&None) {
            assert!(
                start.elapsed() < TIME_LIMIT,
                "round {round} did not complete"
            );
            for completion in cq.poll(&mut [ibv_wc::default(); 2])? {
                assert_eq!(completion.error(), None);
                done[completion.wr_id() as usize] = Some(completion.len());
            }
            std::thread::yield_now();
        }
        assert_eq!(done[0], Some(length));
        assert!(sink[..length] == source[..length], "round {round} differs");
    }
    println!("ibverbs: {ROUNDS} sends verified");
    Ok(())
}
