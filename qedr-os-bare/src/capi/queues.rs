//! Creating, connecting and destroying queues.

use core::mem::MaybeUninit;
use core::net::{IpAddr, Ipv6Addr};
use core::ptr::{NonNull, null_mut};

use qedr_ring::Arm;

use super::device::DeviceHandle;
use super::ops::Binding;
use super::{Outcome, Status, create, destroy, qp_state_of, required, rewrap, status};
use crate::users::Use;
use crate::{Connection, Cq, CqSettings, Pd, Qp, QpSettings, Srq, SrqSettings, XrcDomain};

/// A completion queue.
pub struct CqHandle(pub(super) Cq<'static, Binding>, Use<'static>);

/// A shared receive queue.
pub struct SrqHandle(pub(super) Srq<'static, Binding>, NonNull<CqHandle>);

/// A queue pair.
pub struct PairHandle {
    pub(super) qp: Qp<'static, Binding>,
    /// Either is null if there is no such queue, and the second if it is the first.
    cqs: [*mut CqHandle; 2],
    device: Use<'static>,
}

type CqRef<'r> = &'r mut Cq<'static, Binding>;

/// # Safety
///
/// The handles are null or live, and are not the same.
unsafe fn borrow<'r>(cqs: [*mut CqHandle; 2]) -> [Option<CqRef<'r>>; 2] {
    // SAFETY: by the caller's promise.
    cqs.map(|cq| unsafe { cq.as_mut() }.map(|handle| &mut handle.0))
}

/// The default settings of a completion queue.
#[unsafe(no_mangle)]
pub extern "C" fn qedr_cq_defaults() -> CqSettings {
    CqSettings::default()
}

/// Creates a completion queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_cq_create(
    device: Option<&'static DeviceHandle>,
    settings: Option<&CqSettings>,
    cq: Option<&mut MaybeUninit<*mut CqHandle>>,
) -> Status {
    status(|| {
        let DeviceHandle { device, users } = required(device)?;
        create(device.arena, cq, || {
            Ok(CqHandle(
                device.create_cq(required(settings)?)?,
                users.add(),
            ))
        })
    })
}

/// Destroys a completion queue that serves no other queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_cq_destroy(cq: *mut CqHandle) -> Status {
    let end = |CqHandle(cq, device): CqHandle| {
        let arena = cq.device.arena;
        match cq.destroy() {
            Ok(()) => device.end(),
            Err(refused) => return Err(rewrap(|cq| CqHandle(cq, device))(refused)),
        }
        Ok(arena)
    };
    // SAFETY: the handle is null or live, and lies in its device's arena.
    unsafe { destroy(cq, end) }
}

/// Asks for an interrupt. Poll afterwards, since a completion may have come just before.
/// One arm can give several. Until the first has been served, `solicited_only` leaves
/// an arm for any completion in force.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_cq_arm(cq: Option<&mut CqHandle>, solicited_only: bool) -> Status {
    let on = if solicited_only {
        Arm::Solicited
    } else {
        Arm::Any
    };
    status(|| {
        let cq = &mut required(cq)?.0;
        required(cq.device.control.0.cnq_producer).map(|_| cq.arm(on))
    })
}

/// Whether an interrupt has named the queue since it was last armed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_cq_is_notified(cq: Option<&CqHandle>) -> bool {
    cq.is_some_and(|handle| handle.0.is_notified())
}

/// Rings the last doorbell again, after the card has reported dropping some.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_cq_replay_doorbell(cq: Option<&mut CqHandle>) -> Status {
    status(|| required(cq).map(|handle| handle.0.replay_doorbell()))
}

/// The default settings of a shared receive queue.
#[unsafe(no_mangle)]
pub extern "C" fn qedr_srq_defaults(pd: Pd) -> SrqSettings {
    SrqSettings::new(pd)
}

/// Creates a shared receive queue that completes on `cq`. With a `domain` it
/// serves XRC, and with null it serves reliable connections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_srq_create(
    settings: Option<&SrqSettings>,
    domain: Option<&XrcDomain>,
    cq: *mut CqHandle,
    srq: Option<&mut MaybeUninit<*mut SrqHandle>>,
) -> Status {
    status(|| {
        let (settings, mut handle) = (required(settings)?, required(NonNull::new(cq))?);
        // SAFETY: the handle is live.
        let cq = &mut unsafe { handle.as_mut() }.0;
        let device = cq.device;
        create(device.arena, srq, || {
            let srq = match domain {
                Some(&domain) => device.create_xrc_srq(settings, domain, cq),
                None => device.create_srq(settings, &mut [cq]),
            };
            Ok(SrqHandle(srq?, handle))
        })
    })
}

/// The number by which XRC requests and the core driver name the queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_srq_number(srq: Option<&SrqHandle>) -> u16 {
    srq.map_or(0, |handle| handle.0.number())
}

/// Destroys a shared receive queue that no queue pair uses. The receives that no poll
/// has returned are the caller's again, with no completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_srq_destroy(srq: *mut SrqHandle) -> Status {
    let end = |SrqHandle(srq, mut cq): SrqHandle| {
        let arena = srq.device.arena;
        // SAFETY: a completion queue cannot be destroyed while it serves this queue.
        let ended = srq.destroy(&mut [&mut unsafe { cq.as_mut() }.0]);
        ended
            .map(|()| arena)
            .map_err(rewrap(|srq| SrqHandle(srq, cq)))
    };
    // SAFETY: the handle is null or live, and lies in its device's arena.
    unsafe { destroy(srq, end) }
}

/// The default settings of a queue pair.
#[unsafe(no_mangle)]
pub extern "C" fn qedr_qp_defaults(pd: Pd) -> QpSettings {
    QpSettings::new(pd)
}

/// # Safety
///
/// As for [`borrow`].
unsafe fn create_qp(
    device: Option<&'static DeviceHandle>,
    cqs: [*mut CqHandle; 2],
    out: Option<&mut MaybeUninit<*mut PairHandle>>,
    make: impl FnOnce(&'static DeviceHandle, [Option<CqRef<'_>>; 2]) -> Outcome<Qp<'static, Binding>>,
) -> Status {
    status(|| {
        let handle = required(device)?;
        create(handle.device.arena, out, || {
            // SAFETY: passed on to the caller.
            let qp = make(handle, unsafe { borrow(cqs) })?;
            Ok(PairHandle {
                qp,
                cqs,
                device: handle.users.add(),
            })
        })
    })
}

/// Creates a reliable connection's queue pair, which takes receives at once. The
/// two completion queues may be the same. `srq` is null for a receive queue of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_create(
    device: Option<&'static DeviceHandle>,
    settings: Option<&QpSettings>,
    send_cq: *mut CqHandle,
    receive_cq: *mut CqHandle,
    srq: Option<&SrqHandle>,
    qp: Option<&mut MaybeUninit<*mut PairHandle>>,
) -> Status {
    if receive_cq.is_null() {
        return Status::NullPointer;
    }
    let cqs = [
        send_cq,
        if receive_cq == send_cq {
            null_mut()
        } else {
            receive_cq
        },
    ];
    // SAFETY: the handles are null or live, and differ.
    unsafe {
        create_qp(
            device,
            cqs,
            qp,
            |DeviceHandle { device, .. }, [cq, receive_cq]| {
                let (settings, cq) = (required(settings)?, required(cq)?);
                Ok(match srq {
                    Some(srq) => device.create_qp_on_srq(settings, &srq.0, cq, receive_cq)?,
                    None => device.create_qp(settings, cq, receive_cq)?,
                })
            },
        )
    }
}

/// Creates the sending end of an XRC connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_create_xrc_initiator(
    device: Option<&'static DeviceHandle>,
    settings: Option<&QpSettings>,
    cq: *mut CqHandle,
    qp: Option<&mut MaybeUninit<*mut PairHandle>>,
) -> Status {
    // SAFETY: the handle is null or live.
    unsafe {
        create_qp(device, [cq, null_mut()], qp, |handle, [cq, _]| {
            Ok(handle
                .device
                .create_xrc_initiator(required(settings)?, required(cq)?)?)
        })
    }
}

/// Creates the receiving end of an XRC connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_create_xrc_target(
    device: Option<&'static DeviceHandle>,
    domain: XrcDomain,
    qp: Option<&mut MaybeUninit<*mut PairHandle>>,
) -> Status {
    // SAFETY: there are no handles.
    unsafe {
        create_qp(device, [null_mut(); 2], qp, |handle, _| {
            Ok(handle.device.create_xrc_target(domain)?)
        })
    }
}

/// The number that the peer must be told.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_number(qp: Option<&PairHandle>) -> u32 {
    qp.map_or(0, |handle| handle.qp.number())
}

/// The default connection to the peer's queue pair. The addresses are left to fill in.
#[unsafe(no_mangle)]
pub extern "C" fn qedr_connection_defaults(peer_qp: u32) -> Connection {
    let unspecified = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
    Connection::new(unspecified, unspecified, peer_qp)
}

/// Takes a queue pair to ready to send, or an XRC target to ready to receive.
/// If the core driver refuses a step, destroy the queue pair.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_connect(
    qp: Option<&mut PairHandle>,
    connection: Option<&Connection>,
) -> Status {
    status(|| Ok(required(qp)?.qp.connect(required(connection)?)?))
}

/// Flushes the queues (`QEDR_STATE_ERROR`), pauses sending (`QEDR_STATE_SQD`), or
/// resumes it (`QEDR_STATE_RTS`).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_set_state(qp: Option<&mut PairHandle>, state: u8) -> Status {
    status(|| {
        Ok(required(qp)?
            .qp
            .set_state(qp_state_of(state).ok_or(Status::WrongState)?)?)
    })
}

/// Rings the last doorbells again, after the card has reported dropping some.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_replay_doorbells(qp: Option<&mut PairHandle>) -> Status {
    status(|| required(qp).map(|handle| handle.qp.replay_doorbells()))
}

/// Flushes and destroys a queue pair. Its completions that were not polled are forgotten,
/// but each shared receive that it had taken is polled as flushed, with a `qp_number` of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_qp_destroy(qp: *mut PairHandle) -> Status {
    let end = |PairHandle { qp, cqs, device }| {
        let arena = qp.device.arena;
        // SAFETY: a completion queue cannot be destroyed while it serves this queue pair.
        let ended = match unsafe { borrow(cqs) } {
            [Some(send), Some(receive)] => qp.destroy(&mut [send, receive]),
            [mut only, _] => qp.destroy(only.as_mut_slice()),
        };
        match ended {
            Ok(()) => device.end(),
            Err(refused) => return Err(rewrap(|qp| PairHandle { qp, cqs, device })(refused)),
        }
        Ok(arena)
    };
    // SAFETY: the handle is null or live, and lies in its device's arena.
    unsafe { destroy(qp, end) }
}
