//! Querying and closing an open device.

use std::ffi::{c_char, c_int};
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use qedr_uverbs_abi::QueryDeviceResp;

use crate::base::boundary::{self, invalid};
use crate::libibverbs::library::library;
use crate::libibverbs::sys::*;
use crate::objects::context::{Allocation, Context, driver_of};

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    attr_size: usize,
) -> c_int {
    const OPERATION: &str = "query the device";
    boundary::status(|| {
        // SAFETY: the verbs contract; `input` may be null.
        let (driver, input) = unsafe { (driver_of(context), input.as_ref()) };
        if input.is_some_and(|input| input.comp_mask != 0) {
            return Err(invalid(OPERATION, "comp_mask is not 0"));
        }
        if attr_size < size_of::<ibv_device_attr>() {
            return Err(invalid(
                OPERATION,
                format_args!("{attr_size} bytes cannot hold the answer"),
            ));
        }
        let device = driver.query_device()?;
        let answer = ibv_device_attr_ex {
            orig_attr: device_attr(&device),
            device_cap_flags_ex: device.device_cap_flags.into(),
            phys_port_cnt_ex: device.phys_port_cnt.into(),
            ..Zeroed::zeroed()
        };
        // SAFETY: the caller has `attr_size` bytes, which is the size in its own release.
        unsafe {
            attr.cast::<u8>().write_bytes(0, attr_size);
            ptr::copy_nonoverlapping(
                (&raw const answer).cast::<u8>(),
                attr.cast(),
                attr_size.min(size_of_val(&answer)),
            );
        }
        Ok(())
    })
}

fn device_attr(device: &QueryDeviceResp) -> ibv_device_attr {
    let [major, minor, revision, build] = (device.fw_ver as u32).to_be_bytes();
    let mut fw_ver = [0; 64];
    // Four bytes in decimal leave plenty of room.
    let _ = write!(&mut fw_ver[..], "{major}.{minor}.{revision}.{build}");
    ibv_device_attr {
        fw_ver: fw_ver.map(|byte| byte as c_char),
        node_guid: device.node_guid,
        sys_image_guid: device.sys_image_guid,
        max_mr_size: device.max_mr_size,
        page_size_cap: device.page_size_cap,
        vendor_id: device.vendor_id,
        vendor_part_id: device.vendor_part_id,
        hw_ver: device.hw_ver,
        max_qp: device.max_qp,
        max_qp_wr: device.max_qp_wr,
        device_cap_flags: device.device_cap_flags,
        max_sge: device.max_sge,
        max_sge_rd: device.max_sge_rd,
        max_cq: device.max_cq,
        max_cqe: device.max_cqe,
        max_mr: device.max_mr,
        max_pd: device.max_pd,
        max_qp_rd_atom: device.max_qp_rd_atom,
        max_res_rd_atom: device.max_res_rd_atom,
        max_qp_init_rd_atom: device.max_qp_init_rd_atom,
        atomic_cap: device.atomic_cap,
        // They take nothing of the card.
        max_ah: c_int::MAX as u32,
        max_srq: device.max_srq,
        max_srq_wr: device.max_srq_wr,
        max_srq_sge: device.max_srq_sge,
        max_pkeys: device.max_pkeys,
        local_ca_ack_delay: device.local_ca_ack_delay,
        phys_port_cnt: device.phys_port_cnt,
        ..Zeroed::zeroed()
    }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    boundary::status(|| {
        // SAFETY: the verbs contract.
        let port = unsafe { driver_of(context) }.query_port(port)?;
        let answer = ibv_port_attr {
            state: port.state.into(),
            max_mtu: port.max_mtu.into(),
            active_mtu: port.active_mtu.into(),
            gid_tbl_len: port.gid_tbl_len,
            port_cap_flags: port.port_cap_flags,
            max_msg_sz: port.max_msg_sz,
            bad_pkey_cntr: port.bad_pkey_cntr,
            qkey_viol_cntr: port.qkey_viol_cntr,
            pkey_tbl_len: port.pkey_tbl_len,
            lid: port.lid,
            sm_lid: port.sm_lid,
            lmc: port.lmc,
            max_vl_num: port.max_vl_num,
            sm_sl: port.sm_sl,
            subnet_timeout: port.subnet_timeout,
            init_type_reply: port.init_type_reply,
            active_width: port.active_width,
            active_speed: port.active_speed,
            phys_state: port.phys_state,
            link_layer: port.link_layer,
            flags: port.flags,
            port_cap_flags2: 0,
        };
        // SAFETY: the library passes a whole structure of its own release, zeroed, and ours is its start.
        unsafe { attr.write(answer) };
        Ok(())
    })
}

pub unsafe extern "C" fn free_context(context: *mut ibv_context) {
    boundary::contain((), || {
        // SAFETY: `alloc_context` wrote the driver, and this is the context's last use.
        let driver = unsafe { (&raw const (*context.cast::<Context>()).driver).read() };
        // Programs close a device with objects still in it, and expect them to go.
        driver.abandon();
        drop(driver);
        let allocation = context.wrapping_byte_sub(Allocation::prefix_bytes()).cast();
        // SAFETY: the allocation is still whole, and the library is told once that it is over.
        unsafe {
            match (*context.cast::<Context>()).has_leaked_cq.load(Relaxed) {
                true => (library().uninit_context)(allocation),
                false => drop(Allocation(allocation)),
            }
        }
    });
}
