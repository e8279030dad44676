//! Address handles. These drivers have no command for them: the provider builds the address vector.

use std::ffi::c_int;

use super::{Context, Family, Pd, Port};
use crate::error::{Error, Result, refuse};
use crate::ibv::ops::AhState;
use crate::ibv::refusal::created;
use crate::ibv::{Object, Owned, verbs};
use crate::request::AhAttr;

type Ah<F> = Object<verbs::Ah, AhState<<F as Family>::AhMemory>>;

pub extern "C" fn create_ah<F: Family>(pd: &'static Pd<F>, attr: &AhAttr) -> Option<Box<Ah<F>>> {
    // Posting expects the vector where it would be on its own.
    const { assert!(align_of::<Ah<F>>() == align_of::<verbs::Ah>()) };
    let ah = Ah::<F>::create(&pd.context.kernel, |_| {
        let (av, memory) = F::create_av(pd, port_for(pd.context, attr)?, attr)?;
        Ok(AhState(av, memory))
    });
    created("ibv_create_ah", ah)
}

pub extern "C" fn destroy_ah<F: Family>(ah: Owned<Ah<F>>) -> c_int {
    ah.destroy("ibv_destroy_ah", |_| Ok(()))
}

/// The port that `attr` leaves from, if it suits that port.
#[inline(always)]
pub fn port_for<F: Family>(context: &Context<F>, attr: &AhAttr) -> Result<Port> {
    let port = context.port(attr.port_num)?;
    if port.requires_grh() && attr.is_global == 0 {
        let rule =
            "this port needs a GRH, as RoCE does: set is_global, grh.dgid and grh.sgid_index";
        return refuse(Error::invalid("is_global", 0, rule));
    }
    Ok(port)
}
