//! The parts of libibverbs' private `driver.h` that are the same in releases 36
//! to 65. No package ships that header; `release` has the parts that differ.

use std::ffi::{c_char, c_int, c_void};

use super::{Zeroed, ibv_device, ibv_mr, ibv_qp_ex};

pub const VERBS_MATCH_PCI: u8 = 1;
pub const VERBS_MATCH_DRIVER_ID: u8 = 3;
/// The bit of a QP's private mask that makes `ibv_qp_to_qp_ex` accept it.
pub const VERBS_QP_EX: u32 = 1 << 1;

#[repr(C)]
pub struct verbs_match_ent {
    pub driver_data: usize,
    pub driver_id: u64,
    pub vendor: u16,
    pub device: u16,
    pub kind: u8,
}

impl verbs_match_ent {
    /// What a table of these ends with.
    pub const END: Self = Self {
        driver_data: 0,
        driver_id: 0,
        vendor: 0,
        device: 0,
        kind: 0,
    };
}

#[repr(C)]
pub struct verbs_device_ops {
    pub name: *const c_char,
    pub match_min_abi_version: u32,
    pub match_max_abi_version: u32,
    pub match_table: *const verbs_match_ent,
    pub static_providers: *const c_void,
    pub match_device: *const c_void,
    pub alloc_context: unsafe extern "C" fn(*mut ibv_device, c_int, *mut c_void) -> *mut c_void,
    pub import_context: *const c_void,
    pub alloc_device: unsafe extern "C" fn(*mut c_void) -> *mut verbs_device,
    pub uninit_device: unsafe extern "C" fn(*mut verbs_device),
}

#[repr(C)]
pub struct verbs_device {
    pub device: ibv_device,
    /// Six words that the library keeps for itself, and as many to spare.
    _private: [u64; 12],
}

#[repr(C)]
pub struct verbs_mr {
    pub mr: ibv_mr,
    /// Zero for an ordinary region.
    pub mr_type: u32,
    pub access: c_int,
}

#[repr(C)]
pub struct verbs_qp {
    pub ex: ibv_qp_ex,
    /// Functions that later releases added, and then the private mask.
    pub tail: [u32; 16],
}

// SAFETY: each of these three is made of integers, raw pointers and `Zeroed` structures.
unsafe impl Zeroed for verbs_device {}
// SAFETY: as above.
unsafe impl Zeroed for verbs_mr {}

// SAFETY: as above.
unsafe impl Zeroed for verbs_qp {}
