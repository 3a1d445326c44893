//! Building the WQEs that register and invalidate keys.

use qedr_hsi::limits::PAGE_SIZE;
use qedr_hsi::{AccessControl, FastRegisterControl, FastRegisterElement, KeyHeader, WqeType};

use super::Outline;
use crate::{FastRegistration, Hal, KeyRequest, Opcode, PostError, SendQueue};

const LOCAL_READ: AccessControl = AccessControl::new().with_local_read(true);

fn region_element(region: &FastRegistration) -> Result<FastRegisterElement, PostError> {
    let control = (region.page_size.is_power_of_two())
        .then(|| {
            region
                .page_size
                .trailing_zeros()
                .checked_sub(PAGE_SIZE.trailing_zeros())
        })
        .flatten()
        .and_then(|log| {
            FastRegisterControl::new()
                .with_page_size_log_checked(log as u8)
                .ok()
        })
        .ok_or(PostError::BadPageSize(region.page_size))?;
    let length_high = u8::try_from(region.length >> u32::BITS)
        .map_err(|_| PostError::RegionTooLong(region.length))?;
    // Ref: qedr `qedr_prepare_reg`.
    Ok(FastRegisterElement {
        control,
        access: AccessControl::from_bits(region.access.into_bits() | LOCAL_READ.into_bits()),
        reserved: 0,
        length_high,
        length_low: (region.length as u32).into(),
        page_list: region.page_list.into(),
    })
}

impl<H: Hal> SendQueue<'_, H> {
    /// Like [`stage`](Self::stage), for a request that changes a key. The queue
    /// must be [privileged](crate::SendConfig::privileged).
    ///
    /// # Safety
    ///
    /// A registration opens the listed pages to the card, and with remote rights
    /// to the peer, until the key is invalidated. The page list must last as long.
    pub unsafe fn stage_key(&mut self, request: &KeyRequest) -> Result<(), PostError> {
        let (kind, opcode, size) = match request.registration {
            Some(_) => (WqeType::FAST_REGISTER, Opcode::FastRegister, 2),
            None => (WqeType::LOCAL_INVALIDATE, Opcode::LocalInvalidate, 1),
        };
        self.check_accepted(kind)?;
        let region = request
            .registration
            .as_ref()
            .map(region_element)
            .transpose()?;
        let address = request.registration.map_or(0, |region| region.address);
        let outline = Outline {
            id: request.id,
            kind,
            opcode,
            flags: request.flags,
            length: 0,
            size,
        };
        let room = self.queue.make_room(size)?;
        // SAFETY: the header, and the region if there is one, make up `size`.
        unsafe {
            self.append(room, outline, |mut writer, control| {
                writer.put(KeyHeader {
                    address: address.into(),
                    key: request.key.into(),
                    control,
                });
                if let Some(region) = region {
                    writer.put(region);
                }
            });
        }
        Ok(())
    }
}
