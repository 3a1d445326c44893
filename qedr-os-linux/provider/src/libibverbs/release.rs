//! What differs between the releases of libibverbs.
//!
//! A provider's table of operations is in alphabetical order, so each new
//! operation moves the later ones, and not every such release changed the
//! number in its symbols' names. The symbols that it added tell them apart.

use std::ffi::CStr;
use std::ops::RangeInclusive;

/// The releases whose private interface has been read.
pub const KNOWN_RELEASES: RangeInclusive<u32> = 36..=65;

/// A run of releases that share a private interface.
#[derive(Debug)]
pub struct Layout {
    /// The first release of the run.
    pub since: u32,
    /// The function that registers a provider.
    pub register: &'static CStr,
    /// A function that the first release added.
    pub marker: &'static CStr,
    /// Words of a `verbs_context` before its `ibv_context`. The last is its size.
    pub context_prefix_words: usize,
}

const fn layout(
    since: u32,
    register: &'static CStr,
    marker: &'static CStr,
    context_prefix_words: usize,
) -> Layout {
    Layout {
        since,
        register,
        marker,
        context_prefix_words,
    }
}

/// Newest first, so the first whose symbols are present is the right one.
pub static LAYOUTS: [Layout; 6] = [
    layout(65, c"verbs_register_driver_65", c"ibv_create_comp_cntr", 46),
    layout(64, c"verbs_register_driver_64", c"ibv_alloc_buf", 46),
    layout(62, c"verbs_register_driver_59", c"ibv_query_port_speed", 44),
    layout(59, c"verbs_register_driver_59", c"ibv_alloc_dmah", 43),
    layout(
        57,
        c"verbs_register_driver_57",
        c"ibv_query_qp_data_in_order",
        40,
    ),
    layout(
        36,
        c"verbs_register_driver_34",
        c"ibv_query_qp_data_in_order",
        40,
    ),
];

/// The slots of `verbs_context_ops`, in order. `@N` marks one that release N added.
const SLOTS: &str = "
    advise_mr alloc_buf@64 alloc_dm alloc_dmah@59 alloc_mw alloc_null_mr alloc_parent_domain
    alloc_pd alloc_td async_event attach_counters_point_flow attach_mcast bind_mw close_xrcd
    cq_event create_ah create_comp_cntr@65 create_counters create_cq create_cq_ex create_flow
    create_flow_action_esp create_qp create_qp_ex create_rwq_ind_table create_srq create_srq_ex
    create_wq dealloc_dmah@59 dealloc_mw dealloc_pd dealloc_td dereg_mr destroy_ah
    destroy_comp_cntr@65 destroy_counters destroy_cq destroy_flow destroy_flow_action destroy_qp
    destroy_rwq_ind_table destroy_srq destroy_wq detach_mcast dm_export_dmabuf_fd@62 free_buf@64
    free_context free_dm get_srq_num import_dm import_mr import_pd inc_comp_cntr@65
    inc_err_comp_cntr@65 modify_cq modify_flow_action_esp modify_qp modify_qp_rate_limit
    modify_srq modify_wq open_qp open_xrcd poll_cq post_recv post_send post_srq_ops post_srq_recv
    qp_attach_comp_cntr@65 query_comp_cntr_caps@65 query_device_ex query_ece query_port
    query_port_speed@62 query_qp query_qp_data_in_order query_rt_values query_srq
    read_comp_cntr@65 read_counters read_err_comp_cntr@65 reg_dm_mr reg_dmabuf_mr reg_mr
    reg_mr_ex@59 req_notify_cq rereg_mr resize_cq set_comp_cntr@65 set_ece set_err_comp_cntr@65
    unimport_dm unimport_mr unimport_pd";

impl Layout {
    /// The names of the operations, in the order of their slots.
    pub fn slots(&self) -> impl Iterator<Item = &'static str> {
        SLOTS
            .split_whitespace()
            .filter_map(|slot| match slot.split_once('@') {
                Some((name, since)) => since
                    .parse()
                    .is_ok_and(|since: u32| since <= self.since)
                    .then_some(name),
                None => Some(slot),
            })
    }
}

/// The release in a file name such as `libibverbs.so.1.14.44.0`.
pub fn release_in_file_name(name: &str) -> Option<u32> {
    name.strip_prefix("libibverbs.so.1.")?
        .split('.')
        .nth(1)?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_has_as_many_slots_as_its_header() {
        let counts = LAYOUTS
            .each_ref()
            .map(|layout| (layout.since, layout.slots().count()));
        assert_eq!(
            counts,
            [(65, 93), (64, 83), (62, 81), (59, 79), (57, 76), (36, 76)]
        );
    }

    #[test]
    fn the_release_is_the_third_number_of_the_file_name() {
        assert_eq!(release_in_file_name("libibverbs.so.1.14.44.0"), Some(44));
        assert_eq!(release_in_file_name("libibverbs.so.1.19.66.0"), Some(66));
        assert_eq!(release_in_file_name("libibverbs.so.1"), None);
        assert_eq!(release_in_file_name("libibverbs-5f3a.so.1.14.44.0"), None);
    }
}
