//! From the pointers in a program's attributes to our objects.

use crate::family::Family;
use crate::object::{Context, Cq, Pd, Srq, Td};
use crate::sys::{Named, Object, objects};
use crate::{Error, Result};

/// Null gives `None`. An object of another context is refused, since it may not even be ours.
///
/// # Safety
/// `H` starts with its context, and `T` is the state that this context's objects of that kind have.
unsafe fn find<F: Family, H, T>(
    context: &Context<F>,
    named: Named<H>,
    field: &'static str,
) -> Result<Option<&'static Object<H, T>>> {
    // SAFETY: the program names only live objects, and the caller vouches for the types.
    unsafe {
        match named.get().cast::<*mut objects::Context>().as_ref() {
            Some(&owner) if owner != context.kernel.context() => {
                Err(Error::ForeignObject { field })
            }
            _ => Ok(named.get().cast::<Object<H, T>>().as_ref()),
        }
    }
}

macro_rules! lookups {
    ($($name:ident: $header:ident => $object:ty),*) => {
        impl<F: Family> Context<F> {$(
            pub fn $name(
                &self,
                named: Named<objects::$header>,
                field: &'static str,
            ) -> Result<Option<&'static $object>> {
                // SAFETY: it starts with its context, which makes no other type of object from it.
                unsafe { find(self, named, field) }
            }
        )*}
    };
}

lookups!(pd: Pd => Pd<F>, td: Td => Td, cq: Cq => Cq<F>, srq: Srq => Srq<F>);
