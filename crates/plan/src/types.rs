//! Types, declarations, and fitting values to them.

use std::{fmt, sync::Arc};

use indexmap::IndexMap;
use serde_json::json;

use crate::{Map, Span, Value, suggest, value};

#[derive(Clone, Debug, Default)]
pub enum Type {
    /// Known only at run time.
    #[default]
    Any,
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array(Arc<Type>),
    /// With no properties, nothing is known about the fields.
    Object(Arc<Declarations>),
    /// An enum: one of these values of the inner type.
    OneOf(Arc<Type>, Arc<[Value]>),
}

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub span: Span,
    pub ty: Type,
    pub default: Option<Value>,
    pub is_optional: bool,
    pub description: Option<String>,
    /// It is written for people to read, so no step has to.
    pub is_for_people: bool,
    /// Whatever it is given holds a stranger's text.
    pub is_untrusted: bool,
}

pub type Declarations = IndexMap<String, Declaration>;

/// Why a value does not fit a type, and which part of it.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    path: String,
    problem: String,
}

impl Mismatch {
    pub fn describe(&self, name: &str) -> String {
        format!("`{name}{}` {}", self.path, self.problem)
    }

    fn new(problem: String) -> Self {
        Self { path: String::new(), problem }
    }

    fn under(self, step: impl fmt::Display) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

impl Type {
    pub const NAMES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "string" => Self::String,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "array" => Self::array(Self::Any),
            "object" => Self::object([]),
            _ => return None,
        })
    }

    pub fn array(items: Self) -> Self {
        Self::Array(Arc::new(items))
    }

    pub fn object<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Object(Arc::new(fields.map(|(name, ty)| (name.to_owned(), ty.into())).into()))
    }

    /// The type without its enum.
    pub fn base(&self) -> &Self {
        match self {
            Self::OneOf(base, _) => base,
            _ => self,
        }
    }

    /// An object does, since it keeps the fields that nobody has declared.
    pub fn holds_text(&self) -> bool {
        match self {
            Self::Any | Self::String | Self::Object(_) => true,
            Self::Array(items) => items.holds_text(),
            Self::Null | Self::Boolean | Self::Integer | Self::Number | Self::OneOf(..) => false,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Any => "value",
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
            Self::OneOf(base, _) => base.name(),
        }
    }

    /// Checks a value, gives its numbers the form of their types and fills in defaults.
    pub fn fit(&self, value: &mut Value) -> Result<(), Mismatch> {
        value::check_limits(value).map_err(Mismatch::new)?;
        self.conform(value)
    }

    fn conform(&self, value: &mut Value) -> Result<(), Mismatch> {
        match (self, &mut *value) {
            (Self::Any, _)
            | (Self::Null, Value::Null)
            | (Self::Boolean, Value::Bool(_))
            | (Self::String, Value::String(_)) => {}
            (Self::Integer, Value::Number(_)) => {
                *value = value::whole(value).ok_or_else(|| self.refuse(value))?.into();
            }
            // Otherwise `/` would divide a `number` that happens to be whole as an integer.
            (Self::Number, Value::Number(number)) => *value = number.as_f64().into(),
            (Self::Array(ty), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    ty.conform(item).map_err(|wrong| wrong.under(format_args!("[{index}]")))?;
                }
            }
            (Self::Object(properties), Value::Object(fields)) => {
                for (name, property) in properties.iter() {
                    property
                        .fill(name, fields)
                        .map_err(|wrong| wrong.under(format_args!(".{name}")))?;
                }
            }
            (Self::OneOf(base, allowed), _) => {
                if !allowed.iter().any(|each| value::equal(each, value)) {
                    return Err(self.refuse(value));
                }
                base.conform(value)?;
            }
            _ => return Err(self.refuse(value)),
        }
        Ok(())
    }

    fn refuse(&self, value: &Value) -> Mismatch {
        Mismatch::new(format!("must be {self}, not {}", value::preview(value)))
    }

    /// Reads a value from the command line, where only the type says whether `3` is text.
    pub fn parse(&self, text: &str) -> Value {
        match self.base() {
            Self::String => text.into(),
            _ => crate::json::parse_result(text).unwrap_or_else(|_| text.into()),
        }
    }

    pub fn json_schema(&self) -> Map {
        match self {
            Self::Any => Map::new(),
            Self::Array(items) => {
                value::into_map(json!({ "type": "array", "items": items.json_schema() }))
            }
            Self::Object(properties) if !properties.is_empty() => {
                let required = properties.iter().filter(|(_, each)| each.is_required());
                let required: Vec<_> = required.map(|(name, _)| name).collect();
                let properties: Map = properties
                    .iter()
                    .map(|(name, each)| (name.clone(), each.json_schema().into()))
                    .collect();
                value::into_map(
                    json!({ "type": "object", "properties": properties, "required": required }),
                )
            }
            Self::OneOf(base, allowed) => {
                let mut schema = base.json_schema();
                schema.insert("enum".into(), allowed.to_vec().into());
                schema
            }
            _ => value::into_map(json!({ "type": self.name() })),
        }
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        let within =
            |a: &[Value], b: &[Value]| a.iter().all(|a| b.iter().any(|b| value::equal(a, b)));
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => {
                a.len() == b.len()
                    && a.iter()
                        .all(|(name, a)| b.get(name).is_some_and(|b| a.difference(b).is_none()))
            }
            (Self::OneOf(a, these), Self::OneOf(b, those)) => {
                a == b && within(these, those) && within(those, these)
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::OneOf(_, allowed) => {
                write!(f, "one of {}", suggest::list(allowed.iter().map(value::text)))
            }
            Self::Array(items) => match &**items {
                Self::Any => f.write_str("an array"),
                Self::OneOf(..) | Self::Array(_) => write!(f, "an array, each item {items}"),
                _ => write!(f, "an array of {}s", items.name()),
            },
            Self::Object(properties) if !properties.is_empty() => {
                write!(f, "an object with {}", suggest::list(properties.keys()))
            }
            Self::Integer | Self::Object(_) => write!(f, "an {}", self.name()),
            _ => write!(f, "a {}", self.name()),
        }
    }
}

impl From<Type> for Declaration {
    fn from(ty: Type) -> Self {
        Self { ty, ..Self::default() }
    }
}

impl Declaration {
    pub fn optional(ty: Type) -> Self {
        Self { is_optional: true, ..ty.into() }
    }

    pub fn is_required(&self) -> bool {
        !self.is_optional && self.default.is_none()
    }

    /// What two declarations of one name disagree about. Descriptions may differ.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let default = |each: &Self| each.default.clone().unwrap_or_default();
        if self.ty != other.ty {
            Some("type")
        } else if !value::equal(&default(self), &default(other)) {
            Some("default")
        } else if self.is_untrusted != other.is_untrusted {
            Some("untrusted")
        } else {
            (self.is_optional != other.is_optional).then_some("optional")
        }
    }

    pub fn json_schema(&self) -> Map {
        let mut schema = self.ty.json_schema();
        schema.extend(self.description.clone().map(|text| ("description".into(), text.into())));
        schema.extend(self.default.clone().map(|value| ("default".into(), value)));
        schema
    }

    /// Fits the entry `name` of `fields`, or gives it its default.
    fn fill(&self, name: &str, fields: &mut Map) -> Result<(), Mismatch> {
        // Programs and models write `null` for a value that they leave out.
        if self.is_optional && self.ty != Type::Any && fields.get(name).is_some_and(Value::is_null)
        {
            fields.shift_remove(name);
        }
        match (fields.get_mut(name), &self.default) {
            (Some(value), _) => return self.ty.conform(value),
            (None, Some(default)) => drop(fields.insert(name.to_owned(), default.clone())),
            (None, None) if self.is_optional => {}
            (None, None) => {
                return Err(Mismatch::new(format!("is missing, and must be {}", self.ty)));
            }
        }
        Ok(())
    }
}

/// Fits named values to their declarations, or lists everything that is wrong with them.
///
/// `noun` is what the caller calls one of them, such as `input` or `argument`.
pub fn bind_arguments(declared: &Declarations, mut given: Map, noun: &str) -> Result<Map, String> {
    let mut problems = Vec::new();
    for (name, value) in &given {
        if !declared.contains_key(name) {
            let instead = suggest::instead(name, declared.keys());
            problems.push(format!("there is no {noun} `{name}` ({instead})"));
        } else if let Err(problem) = value::check_limits(value) {
            problems.push(format!("the {noun} `{name}` {problem}"));
        }
    }
    for (name, declaration) in declared {
        if let Err(mismatch) = declaration.fill(name, &mut given) {
            problems.push(format!("the {noun} {}", mismatch.describe(name)));
        }
    }
    if problems.is_empty() { Ok(given) } else { Err(problems.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_names_the_part_that_is_wrong() {
        let ty = Type::array(Type::object([("id", Type::Integer)]));
        let wrong = ty.fit(&mut json!([{ "id": 1 }, { "id": "2" }])).unwrap_err();
        assert_eq!(wrong.describe("rows"), r#"`rows[1].id` must be an integer, not "2""#);
    }

    #[test]
    fn numbers_take_the_form_of_their_type() {
        let (mut whole, mut fraction) = (json!(3.0), json!(3));
        Type::Integer.fit(&mut whole).unwrap();
        Type::Number.fit(&mut fraction).unwrap();
        assert!(whole.is_i64() && fraction.is_f64());
        assert!(Type::Integer.fit(&mut json!(3.5)).is_err());
    }

    #[test]
    fn the_order_of_an_enum_is_no_disagreement() {
        let one_of =
            |values: [&str; 2]| Type::OneOf(Type::String.into(), values.map(Value::from).into());
        assert_eq!(one_of(["a", "b"]), one_of(["b", "a"]));
        assert_ne!(one_of(["a", "b"]), one_of(["a", "c"]));
    }
}
