//! The three shapes that the interface is made of.

/// A structure in DMA memory. Its size and the offset of each field are stated
/// beside it, and checked by the compiler.
macro_rules! layout {
    (
        $(#[$meta:meta])*
        pub struct $name:ident: $size:literal bytes {
            $($(#[$field_meta:meta])* $offset:literal => $field:ident: $type:ty,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)+
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        #[cfg(all(feature = "defmt", target_os = "none"))]
        impl defmt::Format for $name {
            fn format(&self, formatter: defmt::Formatter<'_>) {
                let bytes = zerocopy::IntoBytes::as_bytes(self);
                defmt::write!(formatter, "{=str}({=[u8]:02x})", stringify!($name), bytes);
            }
        }

        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(core::mem::offset_of!($name, $field), $offset);)+
    };
}

/// Bit fields, from bit 0 up.
///
/// The generated setters check their range, and other crates cannot inline them.
/// So the words that a datapath builds also have a constructor that does neither.
macro_rules! bits {
    (
        $(#[$meta:meta])*
        pub struct $name:ident($($storage:tt)+) { $($fields:tt)+ }
    ) => {
        $(#[$meta])*
        #[bitfield_struct::bitfield(
            $($storage)+,
            defmt = cfg(all(feature = "defmt", target_os = "none"))
        )]
        #[derive(PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        pub struct $name { $($fields)+ }
    };
}

/// A one-byte code with named values, which keeps the values it has no name for.
macro_rules! codes {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$value_meta:meta])* $value:ident = $code:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            $($(#[$value_meta])* pub const $value: Self = Self($code);)+

            /// The name of the constant with this value, if there is one.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($value)),)+
                    _ => None,
                }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => formatter.write_str(name),
                    None => write!(formatter, "{}({:#04x})", stringify!($name), self.0),
                }
            }
        }
    };
}

/// `value` cut to `bits` bits, and moved to `offset`.
#[inline]
pub(crate) const fn field(value: u32, offset: usize, bits: usize) -> u32 {
    (value & (u32::MAX >> (u32::BITS as usize - bits))) << offset
}
