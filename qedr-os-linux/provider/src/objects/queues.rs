//! Queue pairs and shared receive queues.

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::sync::Arc;

use qedr_os_linux::raw;

use super::batch::State;
use super::domain::Pd;
use super::object::{Private, Use};
use crate::libibverbs::sys::*;

#[repr(C)] // What every post reads comes first.
pub struct Qp {
    pub is_xrc: bool,
    pub raw: raw::Qp,
    pub batch: UnsafeCell<State>,
    _domain: Option<Use>,
}

impl Private for Qp {
    type Public = verbs_qp;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(verbs_qp, ex.qp_base.handle));
}

impl Qp {
    pub fn new(raw: raw::Qp, is_xrc: bool, domain: Option<&Pd>) -> Self {
        Self {
            is_xrc,
            raw,
            batch: UnsafeCell::default(),
            _domain: domain.map(Pd::hold),
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // A batch that was left open borrows the queue, so it must go first.
        self.batch.get_mut().queue = None;
    }
}

pub struct Srq {
    pub raw: Arc<raw::Srq>,
    pub _domain: Use,
}

impl Private for Srq {
    type Public = ibv_srq;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(ibv_srq, handle));
}
