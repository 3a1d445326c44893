//! WQEs and CQEs, written out byte by byte so that they owe nothing to the card's tables.

pub const SIGNALED: u8 = 1;
pub const FENCE: u8 = 2;
pub const SOLICITED: u8 = 8;
pub const INLINE: u8 = 16;

/// What a driver leaves in the bytes that mean nothing.
const STALE: u8 = 0xa5;

pub mod status {
    pub const OK: u8 = 0;
    pub const BAD_RESPONSE: u8 = 1;
    pub const LOCAL_ACCESS: u8 = 1;
    pub const LOCAL_LENGTH: u8 = 2;
    pub const LOCAL_OPERATION: u8 = 3;
    pub const LOCAL_PROTECTION: u8 = 4;
    pub const MEMORY_MANAGEMENT: u8 = 5;
    pub const REMOTE_INVALID: u8 = 6;
    pub const REMOTE_ACCESS: u8 = 7;
    pub const REMOTE_OPERATION: u8 = 8;
    pub const RNR_EXCEEDED: u8 = 9;
    pub const RETRY_EXCEEDED: u8 = 10;
    pub const SEND_FLUSHED: u8 = 11;
    pub const RECEIVE_FLUSHED: u8 = 7;
}

/// A range of a region.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

impl Buffer {
    pub fn part(self, offset: u32, length: u32) -> Self {
        Self {
            address: self.address + u64::from(offset),
            length,
            ..self
        }
    }

    pub fn with_key(self, key: u32) -> Self {
        Self { key, ..self }
    }

    pub fn receive_sge(self) -> Vec<u8> {
        [
            &self.address.to_le_bytes()[..],
            &self.length.to_le_bytes(),
            &self.key.to_le_bytes(),
        ]
        .concat()
    }
}

/// A send queue's WQE, signaled unless told otherwise.
#[derive(Clone, Debug)]
pub struct Wqe(pub Vec<u8>);

impl Wqe {
    fn new(kind: u8, elements: usize) -> Self {
        let header = Self(vec![STALE; 16 * elements]);
        header.put(12, &[kind, SIGNALED, elements as u8, 0])
    }

    pub fn put(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn append(mut self, elements: &[u8]) -> Self {
        self.0.extend(elements);
        self.0[14] = (self.0.len() / 16) as u8;
        self
    }

    fn sges(self, buffers: &[Buffer]) -> Self {
        buffers.iter().fold(
            self,
            |wqe,
             Buffer {
                 address,
                 length,
                 key,
             }| {
                wqe.append(
                    &[
                        &length.to_le_bytes()[..],
                        &address.to_le_bytes(),
                        &key.to_le_bytes(),
                    ]
                    .concat(),
                )
            },
        )
    }

    fn data(self, buffers: &[Buffer]) -> Self {
        let length: u32 = buffers.iter().map(|buffer| buffer.length).sum();
        self.put(4, &length.to_le_bytes()).sges(buffers)
    }

    fn remote(self, remote: Buffer) -> Self {
        self.put(16, &remote.address.to_le_bytes())
            .put(24, &remote.key.to_le_bytes())
    }

    pub fn send(from: &[Buffer]) -> Self {
        Self::new(0, 2).data(from)
    }

    pub fn write(from: &[Buffer], to: Buffer) -> Self {
        Self::new(3, 2).remote(to).data(from)
    }

    pub fn read(from: Buffer, to: &[Buffer]) -> Self {
        Self::new(5, 2).remote(from).data(to)
    }

    pub fn compare_swap(target: Buffer, compare: u64, swap: u64, result: Buffer) -> Self {
        let wqe = Self::new(6, 3)
            .remote(target)
            .put(32, &compare.to_le_bytes());
        wqe.put(40, &swap.to_le_bytes()).sges(&[result])
    }

    pub fn fetch_add(target: Buffer, add: u64, result: Buffer) -> Self {
        Self::new(7, 3)
            .remote(target)
            .put(40, &add.to_le_bytes())
            .sges(&[result])
    }

    pub fn invalidate(key: u32) -> Self {
        Self::new(8, 1).put(8, &key.to_le_bytes())
    }

    /// Registers `region`, with every right, over a list of 4 KiB pages.
    pub fn fast_register(region: Buffer, page_list: u64) -> Self {
        let wqe = Self::new(9, 2).put(0, &region.address.to_le_bytes());
        let wqe = wqe
            .put(8, &region.key.to_le_bytes())
            .put(16, &[0, 0x1f, 0, 0]);
        wqe.put(20, &region.length.to_le_bytes())
            .put(24, &page_list.to_le_bytes())
    }

    /// Gives inline data to a send or write that has no SGEs.
    pub fn inline(self, data: &[u8]) -> Self {
        let mut padded = data.to_vec();
        padded.resize(data.len().next_multiple_of(16), STALE);
        padded.chunks_mut(8).for_each(<[u8]>::reverse);
        self.put(4, &(data.len() as u32).to_le_bytes())
            .append(&padded)
            .flag(INLINE)
    }

    pub fn immediate(mut self, value: u32) -> Self {
        self.0[12] += 1;
        self.put(0, &value.to_le_bytes())
    }

    pub fn invalidating(self, key: u32) -> Self {
        self.put(12, &[2]).put(0, &key.to_le_bytes())
    }

    pub fn xrc(self, srq: u16) -> Self {
        self.put(8, &u32::from(srq).to_le_bytes())
    }

    pub fn flag(mut self, flag: u8) -> Self {
        self.0[13] |= flag;
        self
    }

    pub fn unsignaled(mut self) -> Self {
        self.0[13] &= !SIGNALED;
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cqe(pub [u8; 32]);

impl Cqe {
    fn number(&self, offset: usize, size: usize) -> u64 {
        self.0[offset..][..size]
            .iter()
            .rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    /// 0 for a requester, then RQ, SRQ and XRC SRQ.
    pub fn kind(&self) -> u8 {
        self.0[30] >> 1 & 3
    }

    /// The invalidate (1), immediate (2) and RDMA-write (4) flags.
    pub fn flags(&self) -> u8 {
        self.0[30] >> 3
    }

    pub fn status(&self) -> u8 {
        self.0[31]
    }

    /// The number of WQEs finished, or the SRQ's id.
    pub fn counter(&self) -> u16 {
        self.number(if self.kind() == 0 { 0 } else { 28 }, 2) as u16
    }

    pub fn request_id(&self) -> u64 {
        self.number(0, 8)
    }

    pub fn handle(&self) -> u64 {
        self.number(8, 8)
    }

    pub fn immediate(&self) -> u32 {
        self.number(16, 4) as u32
    }

    pub fn length(&self) -> u32 {
        self.number(20, 4) as u32
    }
}
