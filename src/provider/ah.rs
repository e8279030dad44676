//! Address handles. These drivers have no command for them: the provider builds the address vector.

use super::{Context, Family, Pd, Port};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::{Object, verbs};
use crate::request::{AddressVector, AhAttr};

pub type Ah<F> = Object<verbs::Ah, AhState<F>>;

/// The vector comes first, so that posting need not know whose address handle it is.
#[repr(C)]
pub struct AhState<F: Family>(AddressVector, F::AhMemory);

impl<F: Family> Ah<F> {
    /// UD programs make one for each peer, so it is all one function.
    #[inline(always)]
    pub fn new(pd: &'static Pd<F>, attr: &AhAttr) -> Result<Box<Self>> {
        // Posting expects the vector where it would be on its own.
        const { assert!(align_of::<Self>() == align_of::<verbs::Ah>()) };
        Self::create(
            &pd.context.kernel,
            #[inline(always)]
            |_| {
                let (av, memory) = F::create_av(pd, port_for(pd.context, attr)?, attr)?;
                Ok(AhState(av, memory))
            },
        )
    }
}

/// The port that `attr` leaves from, if it suits that port.
#[inline(always)]
pub fn port_for<F: Family>(context: &Context<F>, attr: &AhAttr) -> Result<Port> {
    let port = context.port(attr.port_num)?;
    if port.requires_grh {
        check_has_grh(attr)?;
    }
    Ok(port)
}

#[cold]
fn check_has_grh(attr: &AhAttr) -> Result<()> {
    let rule = "this port needs a GRH, as RoCE does: set is_global, grh.dgid and grh.sgid_index";
    if attr.is_global == 0 { Err(Error::invalid("is_global", 0, rule)) } else { Ok(()) }
}
