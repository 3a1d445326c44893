//! The post of receives, to a queue pair or to an SRQ.

use std::ffi::c_int;

use qedr_os_linux::raw::{Guard, Lock, ReceiveQueue, SharedReceiveQueue};

use super::list::{Target, post_list};
use crate::libibverbs::sys::*;
use crate::objects::object::Private;
use crate::objects::queues::{Qp, Srq};
use crate::translate::payload;
use crate::translate::refusal::Refusal;

type Post<T> = unsafe extern "C" fn(*mut T, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

/// Declares the verb for one kind of object.
macro_rules! receiver {
    ($verb:ident, $public:ty, $queue:ty, |$object:ident| $lock:expr) => {
        impl Target for Guard<'_, $queue> {
            type Request = ibv_recv_wr;
            const WHAT: &'static str = "receive";

            #[inline]
            unsafe fn stage(&mut self, wr: *const ibv_recv_wr) -> Result<(), Refusal> {
                // SAFETY: by the caller's promise.
                unsafe {
                    let (id, list) = ((*wr).wr_id, (*wr).sg_list);
                    // The same builder, compiled apart for the commonest count.
                    Ok(match (*wr).num_sge {
                        1 => <$queue>::stage(self, id, payload::sges(list, 1)?),
                        count => <$queue>::stage(self, id, payload::sges(list, count as usize)?),
                    }?)
                }
            }

            #[inline]
            fn publish(&mut self) {
                <$queue>::publish(self);
            }
        }

        pub unsafe extern "C" fn $verb(
            object: *mut $public,
            wr: *mut ibv_recv_wr,
            bad_wr: *mut *mut ibv_recv_wr,
        ) -> c_int {
            /// For a lone request with `COUNT` SGEs, as a send has `post_one`.
            unsafe extern "C" fn one<const COUNT: usize>(
                $object: *mut $public,
                wr: *mut ibv_recv_wr,
                bad_wr: *mut *mut ibv_recv_wr,
            ) -> c_int {
                // SAFETY: the verbs contract. The queue is only used in place.
                unsafe {
                    if let Ok(sges) = payload::sges((*wr).sg_list, COUNT)
                        && let Some(lock) = $lock
                        && let Some(Some(())) = lock.if_owner(
                            #[inline(always)]
                            |queue| queue.try_stage((*wr).wr_id, sges).then(|| queue.publish()),
                        )
                    {
                        return 0;
                    }
                    list($object, wr, bad_wr)
                }
            }

            #[inline(never)]
            unsafe extern "C" fn list(
                $object: *mut $public,
                wr: *mut ibv_recv_wr,
                bad_wr: *mut *mut ibv_recv_wr,
            ) -> c_int {
                // SAFETY: the verbs contract. The queue is only used in place.
                unsafe { post_list($lock.map(Lock::lock), wr, bad_wr) }
            }

            static BY_COUNT: [Post<$public>; 5] =
                [one::<0>, one::<1>, one::<2>, one::<3>, one::<4>];
            // SAFETY: the verbs contract.
            unsafe {
                let alone = wr.as_ref().filter(|wr| wr.next.is_null());
                match alone.and_then(|wr| BY_COUNT.get(wr.num_sge as usize)) {
                    Some(one) => one(object, wr, bad_wr),
                    None => list(object, wr, bad_wr),
                }
            }
        }
    };
}

receiver! { post_recv, verbs_qp, ReceiveQueue, |qp| Qp::of(qp).raw.receive_lock() }
receiver! { post_srq_recv, ibv_srq, SharedReceiveQueue, |srq| Some(Srq::of(srq).raw.lock()) }
