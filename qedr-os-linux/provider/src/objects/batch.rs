//! What a queue pair remembers from `ibv_wr_start` to `ibv_wr_complete`.

use qedr_os_linux::raw::{Guard, SendQueue};
use qedr_ring::Payload;
use qedr_ring::hsi::limits::MAX_SGES;

use crate::libibverbs::sys::*;
use crate::translate::refusal::Refusal;
use crate::translate::send_wr::request_of;

/// A list's setter for each count.
type ByCount<T> = [unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const T); MAX_SGES + 1];

/// The data setters, as compiled for one opcode.
pub struct Setters {
    pub sge: unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32),
    pub sges: ByCount<ibv_sge>,
    pub bytes: unsafe extern "C" fn(*mut ibv_qp_ex, *const u8, usize),
    pub pieces: ByCount<ibv_data_buf>,
}

/// The batch under way on a queue pair. Only the holder of the send queue's lock touches it.
pub struct State {
    /// Held from the start of a batch to its end.
    pub queue: Option<Guard<'static, SendQueue>>,
    /// A builder fills in a classic request, all but its data, so that both interfaces read it alike.
    pub request: ibv_send_wr,
    /// The setters of its opcode, while it awaits its data.
    pub pending: Option<&'static Setters>,
    /// The first refusal, and the id of its request.
    pub refused: Option<(Refusal, u64)>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            queue: None,
            request: Zeroed::zeroed(),
            pending: None,
            refused: None,
        }
    }
}

impl State {
    #[cold]
    #[inline(never)]
    pub fn refuse(&mut self, refusal: Refusal, id: u64) {
        self.refused.get_or_insert((refusal, id));
    }

    /// Stages the request that a builder began, whatever its shape.
    ///
    /// # Safety
    ///
    /// The program leaves the buffers to the card until the request completes.
    #[inline(never)]
    pub unsafe fn stage(&mut self, payload: Payload<'_>) -> Result<(), Refusal> {
        let queue = (self.queue.as_mut()).ok_or(Refusal::Malformed("no batch is open"))?;
        // SAFETY: by the caller's promise, and the builder filled in the rest.
        unsafe {
            let request = request_of(&self.request, self.request.opcode, payload, true)?;
            Ok(queue.stage(&request)?)
        }
    }
}
