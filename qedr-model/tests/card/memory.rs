//! Page lists, the keys that kernel-mode drivers have, and memory that is not there.

use crate::rig::status::*;
use crate::rig::*;

const IOVA: u64 = 0x7000_0000_0123;
const PAGES: usize = 6;
const LENGTH: usize = (PAGES - 1) * PAGE;

fn privileged_pair() -> Pair {
    Pair::unconnected(Config::default()).rc(true, |_| ())
}

/// The bytes of a region at `IOVA` that lies in these pages.
fn scattered(node: &mut Node, pages: &[u64]) -> Vec<u8> {
    let whole = pages.iter().map(|&address| Buffer {
        address,
        length: PAGE as u32,
        key: 0,
    });
    let bytes = whole.flat_map(|page| node.bytes(page));
    bytes.skip(IOVA as usize % PAGE).take(LENGTH).collect()
}

fn fast_key(node: &mut Node) -> u32 {
    node.register(&RegionParams::new(
        node.pd,
        0,
        0,
        Mapping::FastRegister,
        Access::NONE,
    ))
    .key
}

#[test]
fn one_and_two_level_lists_reach_scattered_pages() {
    for two_levels in [false, true] {
        let mut pair = Pair::new();
        let Chain { table, pages, .. } = pair.b.chain(PAGES);
        let mapping = if two_levels {
            let lower: Vec<u64> = pages.chunks(2).map(|pages| pair.b.table(pages)).collect();
            Mapping::TwoLevel {
                table: pair.b.table(&lower),
                page_size_log: 12,
                table_size_log: 4,
            }
        } else {
            Mapping::OneLevel {
                table,
                page_size_log: 12,
            }
        };
        let params = RegionParams::new(pair.b.pd, IOVA, LENGTH as u64, mapping, Access::ALL);
        let data = pattern(1, LENGTH);
        let (source, back) = (pair.a.holding(&data), pair.a.empty(LENGTH));
        let region = pair.b.register(&params);
        pair.a.post(Wqe::write(&[source], region));
        assert_eq!(pair.execute(Wqe::read(region, &[back])), [(2, OK)]);
        assert!(scattered(&mut pair.b, &pages) == data && pair.a.bytes(back) == data);
    }
}

#[test]
fn a_fast_region_lives_from_registration_to_invalidation() {
    let mut pair = privileged_pair();
    let (chain, key) = (pair.b.chain(PAGES), fast_key(&mut pair.b));
    let region = |generation| Buffer {
        address: IOVA,
        length: LENGTH as u32,
        key: key | generation,
    };
    let data = pattern(2, LENGTH);
    let source = pair.a.holding(&data);

    pair.b.post(Wqe::fast_register(region(1), chain.table));
    pair.b.post(Wqe::invalidate(region(1).key));
    pair.b.post(Wqe::fast_register(region(2), chain.table));
    pair.run();
    assert_eq!(pair.b.outcomes(), [(3, OK)]);
    assert_eq!(pair.execute(Wqe::write(&[source], region(2))), [(1, OK)]);
    assert!(scattered(&mut pair.b, &chain.pages) == data);

    pair.b.post_receive(&[]);
    assert_eq!(
        pair.execute(Wqe::send(&[]).invalidating(region(2).key)),
        [(2, OK)]
    );
    let cqe = pair.b.poll()[0];
    assert_eq!((cqe.flags(), cqe.immediate()), (1, region(2).key));
    assert_eq!(
        pair.execute(Wqe::write(&[source], region(2))),
        [(3, REMOTE_ACCESS)]
    );
}

#[test]
fn a_read_can_invalidate_its_own_buffer() {
    const READ_INVALIDATE: u8 = 64;
    let mut pair = privileged_pair();
    let (chain, key) = (pair.a.chain(PAGES), fast_key(&mut pair.a));
    let (local, remote) = (
        Buffer {
            address: IOVA,
            length: 3000,
            key,
        },
        pair.b.empty(3000),
    );
    pair.a
        .post(Wqe::fast_register(local, chain.table).unsignaled());
    assert_eq!(
        pair.execute(Wqe::read(remote, &[local]).flag(READ_INVALIDATE)),
        [(2, OK)]
    );
    assert_eq!(
        pair.execute(Wqe::read(remote, &[local])),
        [(3, LOCAL_PROTECTION)]
    );
}

#[test]
fn only_a_free_fast_region_registers_and_only_a_fast_one_invalidates() {
    let mut pair = privileged_pair();
    let region = Buffer {
        address: IOVA,
        length: 8,
        key: fast_key(&mut pair.a),
    };
    pair.a.post(Wqe::fast_register(region, BASE));
    assert_eq!(
        pair.execute(Wqe::fast_register(region, BASE)),
        [(2, MEMORY_MANAGEMENT)]
    );

    let mut pair = privileged_pair();
    let ordinary = pair.b.empty(8);
    pair.b.post_receive(&[]);
    assert_eq!(
        pair.execute(Wqe::send(&[]).invalidating(ordinary.key)),
        [(1, REMOTE_ACCESS)]
    );
    assert_eq!(pair.b.outcomes(), [(1, MEMORY_MANAGEMENT)]);
}

#[test]
fn the_reserved_key_and_a_physical_region_take_bus_addresses() {
    let mut pair = privileged_pair();
    let (source, target) = (pair.a.holding(b"physical"), pair.b.empty(8));
    let all = pair.b.register(&RegionParams::new(
        pair.b.pd,
        0,
        0,
        Mapping::Physical,
        Access::ALL,
    ));
    assert_eq!(
        pair.execute(Wqe::write(&[source.with_key(0)], target.with_key(all.key))),
        [(1, OK)]
    );
    assert_eq!(pair.b.bytes(target), b"physical");
}

#[test]
fn a_bus_error_fails_the_request() {
    let nowhere = |node: &mut Node| {
        let mapping = Mapping::Contiguous { address: 0 };
        node.register(&RegionParams::new(node.pd, IOVA, 8, mapping, Access::ALL))
    };
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(8), nowhere(&mut pair.b));
    assert_eq!(
        pair.execute(Wqe::write(&[source], target)),
        [(1, REMOTE_OPERATION)]
    );

    let mut pair = Pair::new();
    let source = nowhere(&mut pair.a);
    assert_eq!(pair.execute(Wqe::send(&[source])), [(1, LOCAL_PROTECTION)]);
}

#[test]
fn the_qp_decides_whether_a_plain_srq_takes_the_reserved_key() {
    for (qp_may, srq_may) in [(true, false), (false, true)] {
        let mut pair = Pair::unconnected(Config::default());
        let (chain, producers) = (pair.b.chain(1), pair.b.allocate(8));
        let mut params = SrqParams::new(pair.b.pd, chain.ring(), producers);
        params.privileged = srq_may;
        let id = pair.b.card.create_srq(&params).unwrap();
        let mut srq = SharedQueue {
            id,
            chain,
            producers,
        };
        pair.a.create_qp(pair.a.plain_rc(), false);
        pair.b.create_qp(pair.b.rc(Receives::Shared(id)), qp_may);
        pair.connect(|_| ());
        let (source, target) = (pair.a.holding(b"physical"), pair.b.empty(8));
        pair.b.post_shared(&mut srq, 1, &[target.with_key(0)]);
        assert_eq!(pair.execute(Wqe::send(&[source])) == [(1, OK)], qp_may);
        assert_eq!(pair.b.bytes(target) == b"physical", qp_may);
    }
}
