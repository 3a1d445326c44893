//! Getting a command to the kernel, by `ioctl` or by `write()`.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use qedr_uverbs_abi::{CmdHdr, Command, QueryDevice, ioctl, qedr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most in a request or a response, with its driver's part.
const MAX_BYTES: usize = 512;

/// A command's four buffers. The kernel's core reads and writes one pair, and
/// the qedr driver the other.
struct Buffers<'a> {
    request: &'a [u8],
    driver_request: &'a [u8],
    response: &'a mut [u8],
    driver_response: &'a mut [u8],
}

/// An open uverbs device.
pub(super) struct Uverbs {
    device: Box<dyn AsFd + Send + Sync>,
    /// `write()` is refused after a fork or a change of user, so it is only for
    /// kernels before 5.0, which have nothing else.
    has_ioctl: bool,
}

impl Uverbs {
    pub(super) fn new(device: Box<dyn AsFd + Send + Sync>) -> Self {
        let mut uverbs = Self {
            device,
            has_ioctl: true,
        };
        // A kernel that knows the ioctl complains of the missing buffers instead.
        let nothing = Buffers {
            request: &[],
            driver_request: &[],
            response: &mut [],
            driver_response: &mut [],
        };
        let probe = uverbs.by_ioctl(QueryDevice::NUMBER, nothing).err();
        let errno = probe.and_then(|error| error.raw_os_error());
        uverbs.has_ioctl = !matches!(errno, Some(libc::ENOTTY | libc::EPROTONOSUPPORT));
        uverbs
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }

    /// Runs a command. Use `()` for a driver structure that it does not have.
    pub(super) fn call<C: Command, R: FromBytes + IntoBytes>(
        &self,
        request: &C,
        driver_request: &(impl IntoBytes + Immutable),
    ) -> io::Result<(C::Response, R)> {
        const { assert!(size_of::<C::Response>() + size_of::<R>() <= MAX_BYTES) };
        let (mut response, mut driver_response) = (C::Response::default(), R::new_zeroed());
        let buffers = Buffers {
            request: request.as_bytes(),
            driver_request: driver_request.as_bytes(),
            response: response.as_mut_bytes(),
            driver_response: driver_response.as_mut_bytes(),
        };
        if self.has_ioctl {
            self.by_ioctl(C::NUMBER, buffers)?;
        } else {
            self.by_write(C::NUMBER, buffers)?;
        }
        Ok((response, driver_response))
    }

    fn by_ioctl(&self, number: u32, buffers: Buffers<'_>) -> io::Result<()> {
        #[repr(C)]
        struct Message {
            header: ioctl::Header,
            attributes: [ioctl::Attr; 5],
        }

        let number = u64::from(number);
        let mut attributes = [
            input(ioctl::ATTR_WRITE_CMD, number.as_bytes()),
            input(ioctl::ATTR_CORE_IN, buffers.request),
            input(ioctl::ATTR_UHW_IN, buffers.driver_request),
            output(ioctl::ATTR_CORE_OUT, buffers.response),
            output(ioctl::ATTR_UHW_OUT, buffers.driver_response),
        ];
        attributes.sort_by_key(|attribute| attribute.len == 0);
        let count = attributes.partition_point(|attribute| attribute.len != 0);
        let header = ioctl::Header {
            length: (size_of::<ioctl::Header>() + count * size_of::<ioctl::Attr>()) as u16,
            object_id: ioctl::OBJECT_DEVICE,
            method_id: ioctl::METHOD_INVOKE_WRITE,
            num_attrs: count as u16,
            driver_id: qedr::DRIVER_ID,
            ..Default::default()
        };
        let mut message = Message { header, attributes };
        // SAFETY: the message is as long as it says, and its buffers outlive the call.
        match unsafe { libc::ioctl(self.fd().as_raw_fd(), ioctl::REQUEST as _, &raw mut message) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn by_write(&self, number: u32, buffers: Buffers<'_>) -> io::Result<()> {
        const WORD: usize = size_of::<u32>();
        let Buffers {
            mut request,
            driver_request,
            response,
            driver_response,
        } = buffers;
        let reply_length = response.len() + driver_response.len();
        let length = size_of::<CmdHdr>() + request.len() + driver_request.len();
        let header = CmdHdr {
            command: number,
            in_words: (length / WORD) as u16,
            out_words: (reply_length / WORD) as u16,
        };
        let (mut message, mut reply) = ([0u8; MAX_BYTES], [0u64; MAX_BYTES / size_of::<u64>()]);
        let reply_address = (reply.as_mut_ptr().expose_provenance() as u64).to_ne_bytes();
        let mut address: &[u8] = &[];
        if reply_length != 0 {
            // A request that has a response starts with the address for it.
            (address, request) = (&reply_address, &request[reply_address.len()..]);
        }
        let mut rest = &mut message[..];
        for part in [header.as_bytes(), address, request, driver_request] {
            rest.write_all(part)?;
        }
        // SAFETY: the message and the reply that it points to outlive the call. All of
        // the message fitted, and `call` has checked that the reply will.
        if unsafe { libc::write(self.fd().as_raw_fd(), message.as_ptr().cast(), length) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let (core, driver) = reply.as_bytes()[..reply_length].split_at(response.len());
        response.copy_from_slice(core);
        driver_response.copy_from_slice(driver);
        Ok(())
    }
}

fn attribute(attr_id: u16, length: usize, data: u64) -> ioctl::Attr {
    ioctl::Attr {
        attr_id,
        len: length as u16,
        flags: ioctl::ATTR_F_MANDATORY,
        attr_data: 0,
        data,
    }
}

/// Short inputs travel in the attribute itself.
fn input(id: u16, bytes: &[u8]) -> ioctl::Attr {
    let mut inline = [0; ioctl::MAX_INLINE];
    let data = match inline.get_mut(..bytes.len()) {
        Some(start) => {
            start.copy_from_slice(bytes);
            u64::from_ne_bytes(inline)
        }
        None => bytes.as_ptr().expose_provenance() as u64,
    };
    attribute(id, bytes.len(), data)
}

fn output(id: u16, bytes: &mut [u8]) -> ioctl::Attr {
    attribute(
        id,
        bytes.len(),
        bytes.as_mut_ptr().expose_provenance() as u64,
    )
}
