//! The structures that programs and the kernel exchange, as `/usr/include/rdma` lays them out.
//!
//! Several commands have a short first form and a longer, extended one with the same beginning. Only the longer is
//! declared: a request is zero-extended to it and a response is cut to the room that the program gave.

/// Declares structures without padding, and asserts the size of each.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident[$size:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

pub mod cm;
pub mod commands;
pub mod mlx4;
pub mod mthca;
pub mod object;
pub mod qp;
pub mod uverbs;
