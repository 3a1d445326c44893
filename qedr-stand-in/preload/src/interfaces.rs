//! Shows the card's address on a network interface.
//!
//! libfabric finds its devices by binding to the address of each interface but the loopback one, and
//! gives that address to its peers. So unless the card's is among those, it is put first.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{iter, ptr};

use libc::{ifaddrs, sockaddr_in, sockaddr_in6};
use qedr_preload_wire::ADDRESS_VARIABLE;

use crate::errno::set_errno;
use crate::next;

/// Linux takes this for an alias of `lo`, so it has an index, an MTU and so on.
static NAME: &CStr = c"lo:qedr";
const FLAGS: c_uint = (libc::IFF_UP | libc::IFF_RUNNING) as c_uint;

#[repr(C)]
struct Interface {
    entry: ifaddrs,
    address: Address,
    netmask: Address,
}

#[repr(C)]
union Address {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

impl Address {
    fn set(&mut self, address: IpAddr) {
        match address {
            IpAddr::V4(address) => {
                self.v4.sin_family = libc::AF_INET as _;
                self.v4.sin_addr.s_addr = address.to_bits().to_be();
            }
            IpAddr::V6(address) => {
                self.v6.sin6_family = libc::AF_INET6 as _;
                self.v6.sin6_addr.s6_addr = address.octets();
            }
        }
    }
}

fn card_address() -> Option<IpAddr> {
    // SAFETY: `getenv` takes a C string, and gives one or null.
    let text = unsafe { CStr::from_ptr(libc::getenv(ADDRESS_VARIABLE.as_ptr()).as_ref()?) };
    text.to_str().ok()?.parse().ok()
}

/// # Safety
/// `entry` is in a list from libc.
unsafe fn address_of(entry: &ifaddrs) -> Option<IpAddr> {
    let address = entry.ifa_addr;
    // SAFETY: the address is null, or of the type that its family names.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let bits = (*address.cast::<sockaddr_in>()).sin_addr.s_addr;
                Some(bits.to_ne_bytes().into())
            }
            libc::AF_INET6 => Some((*address.cast::<sockaddr_in6>()).sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// # Safety
/// `list` is from libc.
unsafe fn shows(list: *mut ifaddrs, address: IpAddr) -> bool {
    // SAFETY: each link is null or leads to an entry.
    unsafe {
        iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
            .filter(|entry| entry.ifa_flags & libc::IFF_LOOPBACK as c_uint == 0)
            .any(|entry| address_of(entry) == Some(address))
    }
}

/// Lists the machine's interfaces, and the card's.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    // SAFETY: that is libc's type, and the caller keeps its contract. `Interface` is plain data, and
    // `freeifaddrs` below frees it.
    unsafe {
        let result = next!(getifaddrs: fn(*mut *mut ifaddrs) -> c_int)(list);
        let Some(card) = card_address().filter(|&card| result == 0 && !shows(*list, card)) else {
            return result;
        };
        let ours = libc::calloc(1, size_of::<Interface>()).cast::<Interface>();
        if ours.is_null() {
            freeifaddrs(*list);
            set_errno(libc::ENOMEM);
            return -1;
        }
        (*ours).address.set(card);
        (*ours).netmask.set(match card {
            IpAddr::V4(_) => Ipv4Addr::from_bits(!0).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(!0).into(),
        });
        (*ours).entry = ifaddrs {
            ifa_next: *list,
            ifa_name: NAME.as_ptr().cast_mut(),
            ifa_flags: FLAGS,
            ifa_addr: (&raw mut (*ours).address).cast(),
            ifa_netmask: (&raw mut (*ours).netmask).cast(),
            ..(*ours).entry
        };
        *list = ours.cast();
        0
    }
}

/// Frees what `getifaddrs` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn freeifaddrs(mut list: *mut ifaddrs) {
    // SAFETY: that is libc's type, and the caller keeps its contract. Only our entry has our name.
    unsafe {
        if !list.is_null() && ptr::eq((*list).ifa_name, NAME.as_ptr()) {
            let ours = list;
            list = (*ours).ifa_next;
            libc::free(ours.cast());
        }
        next!(freeifaddrs: fn(*mut ifaddrs) -> ())(list);
    }
}
