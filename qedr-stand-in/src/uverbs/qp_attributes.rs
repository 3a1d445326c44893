//! Modifies and queries queue pairs.

use std::net::Ipv6Addr;
use std::time::Duration;

use qedr_model::{Access, Path, QpAttributes, QpState};
use qedr_uverbs_abi::{
    ExModifyQp, ModifyQp, QpDest, QueryQp, QueryQpResp, access, mtu, qp_attr, qp_state,
};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::device::MAX_INLINE;
use super::qp::{has_receive_queue, has_send_queue};
use super::transitions;
use crate::card::{PORT, Port, mtu_bytes};
use crate::errno::{refused, require};
use crate::kernel::objects::queues;

const STATES: [(u8, QpState); 6] = [
    (qp_state::RESET, QpState::Reset),
    (qp_state::INIT, QpState::Init),
    (qp_state::RTR, QpState::ReadyToReceive),
    (qp_state::RTS, QpState::ReadyToSend),
    (qp_state::SQD, QpState::SendQueueDrain),
    (qp_state::ERR, QpState::Error),
];
const STANDARD_ATTRIBUTES: u32 = (qp_attr::DEST_QPN << 1) - 1;
/// The widths of firmware's fields.
const NUMBER_MASK: u32 = 0xff_ffff;
const RETRY_MASK: u8 = 7;
const TIMER_MASK: u8 = 31;
/// qedr takes this timeout code for a millisecond, and each higher one for twice the last.
const MILLISECOND_CODE: u8 = 8;
/// The peer is a process, which Linux may keep waiting for longer than any card would take.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(16);

fn state_code(attributes: &QpAttributes) -> u8 {
    let known = STATES
        .iter()
        .find(|(_, state)| attributes.state == Some(*state));
    known.map_or(qp_state::ERR, |(code, _)| *code)
}

fn ack_timeout(code: u8) -> Duration {
    if code == 0 {
        return Duration::ZERO;
    }
    let doublings = code.min(TIMER_MASK).saturating_sub(MILLISECOND_CODE);
    Duration::from_millis(1 << doublings).max(SHORTEST_TIMEOUT)
}

/// qedr turns a GID into native 32-bit words for firmware, and a query does not turn it back.
fn as_firmware_keeps_it(gid: [u8; 16]) -> [u8; 16] {
    let mut words: [u32; 4] = zerocopy::transmute!(gid);
    if let Some(address) = Ipv6Addr::from(gid).to_ipv4_mapped() {
        words = [address.to_bits().to_be(), 0, 0, 0];
    }
    zerocopy::transmute!(words.map(u32::from_be))
}

pub fn modify_extended(call: &Call<'_>, request: ExModifyQp) -> Result<()> {
    modify(call, request.base)
}

pub fn modify(call: &Call<'_>, mut request: ModifyQp) -> Result<()> {
    require(
        request.attr_mask & !STANDARD_ATTRIBUTES == 0,
        Errno::OPNOTSUPP,
    )?;
    let kernel = &mut *call.kernel()?;
    let id = kernel.context(call.file)?.qp(request.qp_handle)?.id;
    kernel.catch_up(&queues(id));
    let qp = kernel.qps.get_mut(&id).ok_or(Errno::NOENT)?;
    request.attr_mask &= !transitions::ignored(qp.created_as.qp_type);
    let has = |attribute| request.attr_mask & attribute != 0;

    // qedr judges by the state that it last set, and does not hear when the card fails a QP.
    let next = if has(qp_attr::STATE) {
        request.qp_state
    } else {
        qp.state
    };
    let allowed = transitions::is_allowed(qp.created_as.qp_type, qp.state, next, request.attr_mask);
    require(allowed, Errno::INVAL)?;
    kernel
        .card
        .modify_qp(id, &changes(&request, &kernel.port)?)
        .map_err(refused)?;
    qp.state = next;
    if has(qp_attr::AV) {
        let QpDest {
            dgid,
            flow_label,
            hop_limit,
            traffic_class,
            ..
        } = request.dest;
        kernel.port.expect(Ipv6Addr::from(dgid).to_canonical());
        qp.path = QpDest {
            dgid: as_firmware_keeps_it(dgid),
            flow_label,
            hop_limit,
            traffic_class,
            ..Default::default()
        };
    }
    if has(qp_attr::TIMEOUT) {
        qp.timeout = request.timeout;
    }
    if next == qp_state::RESET {
        queues(id)
            .into_iter()
            .for_each(|queue| kernel.card.bus_mut().records.clear(queue));
    }
    kernel.step();
    Ok(())
}

fn changes(request: &ModifyQp, port: &Port) -> Result<QpAttributes> {
    let has = |attribute| request.attr_mask & attribute != 0;
    let dest = &request.dest;
    let checks = [
        (qp_attr::PORT, request.port_num == PORT),
        (qp_attr::PKEY_INDEX, request.pkey_index == 0),
        (qp_attr::CUR_STATE, request.cur_qp_state <= qp_state::ERR),
        (
            qp_attr::PATH_MTU,
            (mtu::MTU_256..=mtu::MTU_4096).contains(&request.path_mtu),
        ),
        (
            qp_attr::AV,
            dest.port_num == PORT && dest.is_global != 0 && dest.sgid_index == 0,
        ),
    ];
    require(
        checks
            .iter()
            .all(|&(attribute, valid)| valid || !has(attribute)),
        Errno::INVAL,
    )?;

    let mut changes = QpAttributes::default();
    let state = STATES.iter().find(|(code, _)| *code == request.qp_state);
    changes.state = state
        .filter(|_| has(qp_attr::STATE))
        .map(|(_, state)| *state);
    changes.access =
        has(qp_attr::ACCESS_FLAGS).then(|| Access::from_verbs(request.qp_access_flags));
    changes.path = has(qp_attr::AV).then(|| Path::from_gids(port.gid().octets(), dest.dgid));
    changes.peer_qp = has(qp_attr::DEST_QPN).then_some(request.dest_qp_num & NUMBER_MASK);
    changes.mtu = has(qp_attr::PATH_MTU).then(|| mtu_bytes(request.path_mtu.min(port.mtu())));
    changes.receive_psn = has(qp_attr::RQ_PSN).then_some(request.rq_psn & NUMBER_MASK);
    changes.send_psn = has(qp_attr::SQ_PSN).then_some(request.sq_psn & NUMBER_MASK);
    changes.max_reads_out = has(qp_attr::MAX_QP_RD_ATOMIC).then_some(request.max_rd_atomic);
    changes.max_reads_in = has(qp_attr::MAX_DEST_RD_ATOMIC).then_some(request.max_dest_rd_atomic);
    changes.ack_timeout = has(qp_attr::TIMEOUT).then(|| ack_timeout(request.timeout));
    changes.retry_count = has(qp_attr::RETRY_CNT).then_some(request.retry_cnt & RETRY_MASK);
    changes.rnr_retry_count = has(qp_attr::RNR_RETRY).then_some(request.rnr_retry & RETRY_MASK);
    changes.min_rnr_timer =
        has(qp_attr::MIN_RNR_TIMER).then_some(request.min_rnr_timer & TIMER_MASK);
    // qedr looks at the mask alone, not at the value.
    changes.notify_drained = changes.state.map(|_| has(qp_attr::EN_SQD_ASYNC_NOTIFY));
    Ok(changes)
}

/// qedr reports the card's inline limit for every QP, and never `sq_sig_all`.
pub fn query(call: &Call<'_>, request: QueryQp) -> Result<QueryQpResp> {
    let mut kernel = call.kernel()?;
    let id = kernel.context(call.file)?.qp(request.qp_handle)?.id;
    kernel.catch_up(&queues(id));
    let attributes = kernel.card.query_qp(id).map_err(refused)?;
    let qp = kernel.qps.get(&id).ok_or(Errno::NOENT)?;
    let asked = &qp.created_as;
    let (sends, receives) = (has_send_queue(asked), has_receive_queue(asked));
    let is_path_mtu = |&code: &u8| attributes.mtu == Some(mtu_bytes(code));
    let state = state_code(&attributes);
    Ok(QueryQpResp {
        dest: QpDest {
            is_global: 1,
            port_num: PORT,
            ..qp.path
        },
        max_send_wr: if sends { asked.max_send_wr } else { 0 },
        max_send_sge: if sends { asked.max_send_sge } else { 0 },
        max_recv_wr: if receives { asked.max_recv_wr } else { 0 },
        max_recv_sge: if receives { asked.max_recv_sge } else { 0 },
        max_inline_data: MAX_INLINE,
        rq_psn: attributes.receive_psn.unwrap_or(0),
        sq_psn: attributes.send_psn.unwrap_or(0),
        dest_qp_num: attributes.peer_qp.unwrap_or(0),
        qp_access_flags: attributes.access.unwrap_or_default().to_verbs() | access::LOCAL_WRITE,
        qp_state: state,
        cur_qp_state: state,
        path_mtu: (mtu::MTU_256..=mtu::MTU_4096)
            .find(is_path_mtu)
            .unwrap_or(kernel.port.mtu()),
        sq_draining: (state == qp_state::SQD).into(),
        max_rd_atomic: attributes.max_reads_out.unwrap_or(0),
        max_dest_rd_atomic: attributes.max_reads_in.unwrap_or(0),
        min_rnr_timer: attributes.min_rnr_timer.unwrap_or(0),
        port_num: PORT,
        timeout: qp.timeout,
        retry_cnt: attributes.retry_count.unwrap_or(0),
        rnr_retry: attributes.rnr_retry_count.unwrap_or(0),
        ..Default::default()
    })
}
