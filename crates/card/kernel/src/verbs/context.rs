//! Opening the device.

use crate::driver;
use crate::refusal::Refusal;
use crate::state::Call;

impl Call<'_> {
    pub fn get_context(&mut self) -> Result<(), Refusal> {
        if self.context.started {
            return Err(Refusal::Invalid("this device file has a context already"));
        }
        let limit = self.device.model.limits.contexts;
        if self.device.contexts == limit {
            return Err(Refusal::Exhausted {
                what: "doorbell pages, one for each context,",
                limit: limit.into(),
            });
        }
        driver::of(self.device.model).describe_context(self)?;
        self.device.contexts += 1;
        self.context.started = true;
        Ok(())
    }
}
