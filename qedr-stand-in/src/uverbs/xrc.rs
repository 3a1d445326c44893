//! XRC domains, which processes share by opening the same file, and their receive QPs.

use qedr_model::QpId;
use qedr_uverbs_abi::{CloseXrcd, CreateQpResp, OpenQp, OpenXrcd, OpenXrcdResp, qp_type};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::call::Call;
use crate::errno::{refused, require};
use crate::kernel::objects::{Context, Domain, Object, QpObject};

/// The descriptor that asks for a domain of one's own.
const NO_FILE: u32 = u32::MAX;

pub fn open_domain(call: &Call<'_>, request: OpenXrcd) -> Result<OpenXrcdResp> {
    let file = (request.fd != NO_FILE)
        .then(|| call.caller.fetch(request.fd))
        .transpose()?;
    let status = file.as_ref().map(rustix::fs::fstat).transpose()?;
    let inode = status.map(|status| (status.st_dev, status.st_ino));
    let flags = OFlags::from_bits_retain(request.oflags);

    let mut kernel = call.kernel()?;
    // A process that has just ended may still seem to hold the domain.
    kernel.release_closed_files();
    let shared = kernel
        .xrcds
        .iter()
        .find(|(_, domain)| inode.is_some() && domain.inode == inode);
    let id = match shared {
        Some(_) if flags.contains(OFlags::EXCL) => return Err(Errno::INVAL),
        Some((&id, _)) => id,
        None if inode.is_some() && !flags.contains(OFlags::CREATE) => return Err(Errno::AGAIN),
        None => kernel.card.alloc_xrcd().map_err(refused)?,
    };
    kernel
        .xrcds
        .entry(id)
        .or_insert(Domain {
            inode,
            _file: file,
            references: 0,
        })
        .references += 1;
    Ok(OpenXrcdResp {
        xrcd_handle: kernel.adopt(call.file, Object::Xrcd(id), 0)?.number,
    })
}

pub fn close_domain(call: &Call<'_>, request: CloseXrcd) -> Result<()> {
    call.destroy(request.xrcd_handle, Context::xrcd).map(drop)
}

pub fn open_qp(call: &Call<'_>, request: OpenQp) -> Result<CreateQpResp> {
    let OpenQp {
        pd_handle: xrcd_handle,
        qpn,
        user_handle,
        ..
    } = request;
    let mut kernel = call.kernel()?;
    let xrcd = *kernel
        .context(call.file)?
        .xrcd(xrcd_handle)
        .map_err(|_| Errno::INVAL)?;
    let id = QpId::from_number(qpn).ok_or(Errno::INVAL)?;
    let qp = kernel.qps.get_mut(&id).ok_or(Errno::INVAL)?;
    require(
        request.qp_type == qp_type::XRC_TGT && qp.xrcd == Some(xrcd),
        Errno::INVAL,
    )?;
    qp.references += 1;
    let object = Object::Qp(QpObject {
        id,
        xrcd_handle: Some(xrcd_handle),
    });
    let qp_handle = kernel.adopt(call.file, object, user_handle)?.number;
    Ok(CreateQpResp {
        qp_handle,
        qpn,
        ..Default::default()
    })
}
