//! One run through each kind of request, with every byte checked. It is what
//! `qedr demo` prints, and what the bare-metal images boot into.

mod keys;
mod shared;
mod transfers;

use qedr_os_bare::ring::{Completion, Operation, Payload, SendRequest};
use qedr_os_bare::{Qp, QpSettings};

use crate::{Device, Endpoint, Fault, Host, Testbed};

/// Pages of memory that a [`Testbed`] needs for its [tour](Testbed::tour).
pub const TOUR_PAGES: usize = 192;

const REGION_SIZE: usize = 32 * 1024;
/// Where messages start in the regions. Neither place is aligned to anything.
const SOURCE: usize = 1001;
const TARGET: usize = 3003;
/// Bytes in a message that takes several pages and packets.
const LONG: usize = 20_000;
/// Bytes in a message that can go inline.
const SHORT: usize = 100;

/// A stop of the tour, which has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What was asked of the card.
    pub request: &'static str,
    /// Bytes that were moved and then checked.
    pub bytes: usize,
    /// RoCEv2 packets that crossed the cable, in both directions.
    pub packets: u64,
    /// Requests that went by direct packet mode, in place of a doorbell.
    pub dpm_bursts: u64,
}

/// Runs a stop, and returns how many bytes it has checked.
type Stop = fn(&mut Tour<'_, '_>) -> Result<usize, Fault>;

const STOPS: [(&str, Stop); 17] = [
    ("send, gathered from 3 buffers", transfers::gathered_send),
    ("send, inline", transfers::inline_send),
    ("send with immediate", transfers::send_with_immediate),
    ("write", transfers::write),
    ("write, inline", transfers::inline_write),
    ("write with immediate", transfers::write_with_immediate),
    ("read", transfers::read),
    ("compare-and-swap", transfers::compare_swap),
    ("fetch-and-add", transfers::fetch_add),
    ("1,000 sends, 50 to a doorbell", transfers::batches),
    ("send, awaited by interrupt", transfers::awaited_send),
    ("send to an SRQ", shared::srq_send),
    ("send to an XRC SRQ", shared::xrc_send),
    ("send from a bus address", keys::reserved_key_send),
    (
        "fast-register, send with invalidate",
        keys::remote_invalidation,
    ),
    ("fast-register, local invalidate", keys::local_invalidation),
    ("write after the error state", transfers::flushed_write),
];

impl Testbed<'_> {
    /// Runs each kind of request from the first host to the second, and checks
    /// the bytes, the completions, and that everything is given back at the end.
    pub fn tour(&self, mut report: impl FnMut(Step)) -> Result<(), Fault> {
        let usage = || self.hosts().each_ref().map(|host| host.arena().usage());
        let usage_before = usage();
        let devices = self.open()?;
        let [near, far] = Endpoint::pair(&devices, REGION_SIZE, rings_of_several_pages)?;
        let mut tour = Tour {
            testbed: self,
            devices: &devices,
            near,
            far,
            id: 0,
        };
        for (request, stop) in STOPS {
            let (packets_before, bursts_before) = self.traffic();
            tour.id += 1;
            let bytes = stop(&mut tour)?;
            let (packets, bursts) = self.traffic();
            let (packets, dpm_bursts) = (packets - packets_before, bursts - bursts_before);
            report(Step {
                request,
                bytes,
                packets,
                dpm_bursts,
            });
        }
        tour.near.destroy()?;
        tour.far.destroy()?;
        for device in devices {
            device.close()?;
        }
        self.run()?;
        Fault::unless(usage() == usage_before, "memory was not given back")
    }

    fn traffic(&self) -> (u64, u64) {
        let [near, far] = self.hosts().each_ref().map(Host::counters);
        (
            near.sent.packets() + far.sent.packets(),
            near.dpm_bursts + far.dpm_bursts,
        )
    }
}

fn rings_of_several_pages(settings: &mut QpSettings) {
    (
        settings.send_depth,
        settings.send_sges,
        settings.inline_bytes,
    ) = (64, 3, SHORT as u32);
    (settings.receive_depth, settings.receive_sges) = (150, 2);
    settings.privileged = true;
}

struct Tour<'a, 'h> {
    testbed: &'h Testbed<'h>,
    devices: &'a [Device<'h>; 2],
    /// The end that asks.
    near: Endpoint<'a, 'h>,
    /// The end that answers.
    far: Endpoint<'a, 'h>,
    /// The id of this stop's requests, and the seed of its bytes.
    id: u64,
}

impl Tour<'_, '_> {
    /// Runs a request on the near end's queue pair to its success.
    fn request(&mut self, operation: Operation, payload: Payload<'_>) -> Result<(), Fault> {
        post(
            &mut self.near.qp,
            SendRequest::new(self.id, operation, payload),
        )?;
        self.testbed.run()?;
        let opcode = self.near.completion(self.id)?.opcode();
        Fault::unless(
            opcode == operation.opcode(),
            "a completion has the wrong opcode",
        )
    }

    /// Like `request`, with the first `length` bytes of this stop's message.
    fn request_message(&mut self, operation: Operation, length: usize) -> Result<(), Fault> {
        self.near.fill(SOURCE, length, self.id)?;
        self.request(
            operation,
            Payload::Sges(&[self.near.region.sge(SOURCE as u64, length as u32)]),
        )
    }

    /// Posts a receive of two buffers at the far end.
    fn expect_message(&mut self) -> Result<(), Fault> {
        let (region, half) = (&self.far.region, LONG / 2);
        let sges = [TARGET, TARGET + half].map(|offset| region.sge(offset as u64, half as u32));
        // SAFETY: the region outlives the queue pair, and is reached only by copying.
        Ok(unsafe { self.far.qp.post_receive(self.id, &sges) }?)
    }

    /// Takes the far end's completion, and checks the message's length and bytes.
    fn received(&mut self, length: usize) -> Result<Completion, Fault> {
        let completion = self.far.completion(self.id)?;
        Fault::unless(
            completion.length() as usize == length,
            "a receive has the wrong length",
        )?;
        self.far.verify(TARGET, length, self.id)?;
        Ok(completion)
    }
}

fn post(qp: &mut Qp<'_, &Host<'_>>, request: SendRequest<'_>) -> Result<(), Fault> {
    // SAFETY: every buffer of the tour outlives its request, and is reached only by copying.
    Ok(unsafe { qp.post_send(&request.signaled(true)) }?)
}
