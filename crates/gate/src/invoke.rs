//! Carries out a permitted call on its drivers, in order.

use troth_machine::{FailureKind, Outcome, Trace};

use crate::{Permit, Secrets, firewall};

/// One way to carry out a capability. `E` is a fault of the engine, such as a full disk, which is
/// never the call's own failure.
pub trait Driver<E> {
    fn name(&self) -> &'static str;
    fn invoke(&self, permit: &Permit) -> Result<Outcome, E>;
}

/// Gives the outcome with secrets masked, and its trace, which the caller times and numbers.
pub fn invoke<E>(
    permit: Permit,
    drivers: &[Box<dyn Driver<E> + '_>],
    secrets: &Secrets,
) -> Result<(Outcome, Trace), E> {
    let mut trace = Trace::default();
    let mut outcome = Outcome::Failed(FailureKind::Setup.failure("it has no driver"));
    for (index, driver) in drivers.iter().enumerate() {
        driver.name().clone_into(&mut trace.driver);
        outcome = driver.invoke(&permit)?;
        secrets.mask_outcome(&mut outcome);
        match &outcome {
            Outcome::Failed(failure)
                if index + 1 < drivers.len()
                    && (!failure.in_doubt || permit.capability().is_repeatable()) =>
            {
                trace.fell_through.push(format!("{}: {}", driver.name(), failure.message));
            }
            _ => break,
        }
    }
    match &mut outcome {
        Outcome::Done(output) => trace.summary = firewall::headline(&output.value),
        Outcome::Failed(failure) => {
            if !trace.fell_through.is_empty() {
                failure.message += &format!(" (before that, {})", trace.fell_through.join("; "));
            }
            // The driver's own words name only its program, or its address.
            let capability = permit.capability();
            if !capability.drivers.is_empty()
                && !failure.message.contains(&format!("`{}`", capability.name))
            {
                failure.message = format!("`{}`: {}", capability.name, failure.message);
            }
            trace.error = Some(failure.message.clone());
        }
        Outcome::Suspended { .. }
        | Outcome::Stalled(_)
        | Outcome::SetBack(_)
        | Outcome::Unapproved(_) => {}
    }
    Ok((outcome, trace))
}
