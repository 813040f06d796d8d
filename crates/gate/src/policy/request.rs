//! A call in Cedar's terms.
//!
//! Values are built one by one and never through Cedar's JSON form, in which an argument such as
//! `{"__entity": …}` could pose as an entity.

use std::{collections::HashSet, error::Error, sync::LazyLock};

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Cedar,
};
use troth_plan::{Capability, Map, Value, builtin, value};

use crate::Circumstances;

type Built<T> = Result<T, Box<dyn Error>>;

/// Beyond this many fractions, they are all rounded down together and all up together.
const MOST_FRACTIONS: u32 = 4;

/// Cedar has only integers, so a call with fractions gives one request for each way of rounding
/// them, and all must be allowed.
pub(super) fn build(
    capability: &Capability,
    args: &Map,
    Circumstances { principal, workflow, activity, is_untrusted, .. }: &Circumstances<'_>,
    roles: &[String],
    approved: bool,
) -> Built<(Entities, Vec<Request>)> {
    let (principal, action) =
        (uid(principal.kind(), principal.name())?, uid("Action", &capability.name)?);
    let roles = roles.iter().map(|role| uid("Role", role)).collect::<Built<_>>()?;
    let class = HashSet::from([uid("Action", capability.class.into())?]);
    let entities = [
        Entity::new_no_attrs(principal.clone(), roles),
        Entity::new_no_attrs(action.clone(), class),
    ];
    let mut command = command_line(capability, args);
    command.retain(|key, _| !args.contains_key(key));
    let request = |rounding: &mut Rounding| -> Built<Request> {
        let context = Context::from_pairs([
            ("args".to_owned(), rounding.record(args.iter().chain(&command))?),
            ("activity".to_owned(), Cedar::new_string((*activity).to_owned())),
            ("approved".to_owned(), Cedar::new_bool(approved)),
            ("untrusted".to_owned(), Cedar::new_bool(*is_untrusted)),
        ])?;
        Ok(Request::new(
            principal.clone(),
            action.clone(),
            uid("Workflow", workflow)?,
            context,
            None,
        )?)
    };
    let mut all_down = Rounding { ups: 0, seen: 0 };
    let mut requests = vec![request(&mut all_down)?];
    let others = if all_down.seen <= MOST_FRACTIONS {
        (1..1 << all_down.seen).collect()
    } else {
        vec![u64::MAX]
    };
    for ups in others {
        requests.push(request(&mut Rounding { ups, seen: 0 })?);
    }
    Ok((Entities::from_entities(entities, None)?, requests))
}

/// Everything that [`build`] looks at.
pub(super) fn key(
    capability: &Capability,
    args: &Map,
    Circumstances { principal, workflow, activity, is_untrusted, .. }: &Circumstances<'_>,
    roles: &[String],
    approved: bool,
) -> String {
    let class: &str = capability.class.into();
    format!(
        "{:?}",
        (
            &capability.name,
            class,
            args,
            principal,
            workflow,
            activity,
            is_untrusted,
            roles,
            approved
        )
    )
}

/// A Cedar set has no order, so a policy could not otherwise tell a program from its arguments.
fn command_line(capability: &Capability, args: &Map) -> Map {
    let Some(argv) =
        args.get("argv").and_then(Value::as_array).filter(|_| capability.name == builtin::HOST_RUN)
    else {
        return Map::new();
    };
    let words: Vec<_> = argv.iter().map(value::text).collect();
    let is_opaque = !args.contains_key("opaque") && troth_shell::read_argv(&words).is_opaque();
    value::into_map(
        serde_json::json!({ "program": words.first(), "command": words.join(" "), "opaque": is_opaque }),
    )
}

/// A command from a shell line, whose program is an absolute path, as if it had been found on `PATH`.
pub(super) fn without_folder(args: &Map) -> Option<Map> {
    let program = args.get("program")?.as_str().filter(|program| program.starts_with('/'))?;
    let (folder, name) = program.rsplit_once('/')?;
    let command = args.get("command")?.as_str()?.get(folder.len() + 1..)?;
    let mut bare = args.clone();
    *bare.get_mut("argv")?.get_mut(0)? = name.into();
    bare.extend([("program".to_owned(), name.into()), ("command".to_owned(), command.into())]);
    Some(bare)
}

fn uid(kind: &str, id: &str) -> Built<EntityUid> {
    // Parsing a type's name costs more than evaluating a policy.
    static KINDS: LazyLock<[(&str, Option<EntityTypeName>); 5]> = LazyLock::new(|| {
        ["User", "Agent", "Role", "Action", "Workflow"].map(|kind| (kind, kind.parse().ok()))
    });
    let name = KINDS.iter().find(|(known, _)| *known == kind).and_then(|(_, name)| name.clone());
    Ok(EntityUid::from_type_name_and_id(name.ok_or("unknown entity type")?, EntityId::new(id)))
}

struct Rounding {
    /// One bit for each fraction, in order.
    ups: u64,
    seen: u32,
}

impl Rounding {
    fn record<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a String, &'a Value)>,
    ) -> Built<Cedar> {
        let fields = fields
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| Ok((name.clone(), self.convert(value)?)));
        Ok(Cedar::new_record(fields.collect::<Built<Vec<_>>>()?)?)
    }

    fn convert(&mut self, value: &Value) -> Built<Cedar> {
        Ok(match value {
            Value::Null => Cedar::new_record([])?,
            Value::Bool(holds) => Cedar::new_bool(*holds),
            Value::String(text) => Cedar::new_string(text.clone()),
            Value::Array(items) => Cedar::new_set(
                items.iter().map(|item| self.convert(item)).collect::<Built<Vec<_>>>()?,
            ),
            Value::Object(fields) => self.record(fields.iter())?,
            Value::Number(number) => {
                let number = number.as_f64().unwrap_or_default();
                let is_up = (self.ups >> self.seen.min(63)) & 1 == 1;
                self.seen += u32::from(number.fract() != 0.0);
                Cedar::new_long(if is_up { number.ceil() } else { number.floor() } as i64)
            }
        })
    }
}
