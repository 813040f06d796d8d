//! Whether a call may be made.

use std::sync::Arc;

use troth_machine::{Call, Principal, Verdict};
use troth_plan::{Capability, Map, RateLimit, bind_arguments, duration, suggest, value};

use crate::Policy;

/// Proof that the gate allowed one call. Only [`admit`] makes one, and every driver needs one.
#[derive(Debug)]
pub struct Permit {
    capability: Arc<Capability>,
    args: Map,
}

impl Permit {
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    pub fn args(&self) -> &Map {
        &self.args
    }
}

/// Everything about a call that its caller does not get to say.
pub struct Circumstances<'a> {
    pub principal: Principal,
    pub workflow: &'a str,
    pub activity: &'a str,
    /// Why the caller's token does not reach this call.
    pub out_of_scope: Option<String>,
    /// What `limits.calls` leaves.
    pub calls_left: Option<u64>,
    pub is_approved: bool,
    pub is_untrusted: bool,
}

pub enum Admission {
    Permitted(Permit),
    NeedsApproval,
    Denied(String),
}

impl Admission {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Permitted(_) => Verdict::Allow,
            Self::NeedsApproval => Verdict::NeedsApproval,
            Self::Denied(reason) => Verdict::Deny(reason.clone()),
        }
    }
}

/// Rules on a call, and writes the ruling into it. `spend` takes one use of a rate limit, and is
/// asked only when nothing else stands in the way.
pub fn admit<E>(
    policy: &Policy,
    capability: Option<&Arc<Capability>>,
    call: &mut Call,
    circumstances: &Circumstances<'_>,
    spend: impl FnOnce(RateLimit) -> Result<bool, E>,
) -> Result<Admission, E> {
    let Circumstances { principal, calls_left, .. } = circumstances;
    let name = call.capability.clone();
    let denied =
        |why: &str| Ok(Admission::Denied(format!("{principal} may not call `{name}`: {why}")));
    call.untrusted = circumstances.is_untrusted;
    call.ruling.digest = policy.digest().to_owned();
    call.class = capability.map_or(call.class, |capability| capability.class);
    let capability = match (capability, &circumstances.out_of_scope) {
        (_, Some(reason)) => return denied(reason),
        (None, _) => return denied("there is no such capability"),
        (Some(capability), None) => capability,
    };
    match checked_arguments(capability, &call.args) {
        Ok(args) => call.args = args,
        Err(problems) => return denied(&problems),
    }
    if *calls_left == Some(0) && !call.continues {
        return denied("the run has made all the calls that `limits.calls` allows");
    }
    let (verdict, ruling) = policy.rule(capability, &call.args, circumstances);
    call.ruling = ruling;
    match (verdict, capability.rate_limit.filter(|_| !call.continues)) {
        (Verdict::Deny(reason), _) => denied(&reason),
        (Verdict::NeedsApproval, _) => Ok(Admission::NeedsApproval),
        (Verdict::Allow, Some(limit)) if !spend(limit)? => {
            call.ruling.is_temporary = true;
            let calls = suggest::count(limit.calls as usize, "call");
            denied(&format!(
                "its rate limit of {calls} in {} is used up; try again later",
                duration::show(limit.per)
            ))
        }
        (Verdict::Allow, _) => Ok(Admission::Permitted(Permit {
            capability: capability.clone(),
            args: call.args.clone(),
        })),
    }
}

fn checked_arguments(capability: &Capability, args: &Map) -> Result<Map, String> {
    match &capability.args {
        // A step builds its own arguments, and the declared ones are what a policy sees of them.
        Some(declared) if capability.own_step().is_none() => {
            bind_arguments(declared, args.clone(), "argument")
        }
        _ => {
            let check = |(name, value)| {
                value::check_limits(value)
                    .map_err(|problem| format!("the argument `{name}` {problem}"))
            };
            args.iter().try_for_each(check).map(|()| args.clone())
        }
    }
}
