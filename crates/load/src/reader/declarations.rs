//! Declarations of variables and arguments.

use std::sync::Arc;

use troth_plan::{Declaration, Declarations, Finding, Named, Rule, Type, Value, expr};

use super::{Fields, Reader};
use crate::yaml::Node;

const KEYS: [&str; 9] = [
    "type",
    "default",
    "optional",
    "description",
    "enum",
    "items",
    "properties",
    "for_people",
    "untrusted",
];

impl Reader {
    pub fn declarations(&self, node: Option<&Node>) -> Declarations {
        self.entries(node).iter().for_each(|(name, _)| self.check_variable_name(name));
        self.properties(node)
    }

    pub fn check_variable_name(&self, Named { name, span }: &Named) {
        if expr::RESERVED.contains(&name.as_str()) {
            self.report(Finding::invalid(*span, format!("the name `{name}` is reserved")));
        } else if !expr::is_identifier(name) {
            let finding = Finding::invalid(*span, format!("`{name}` cannot name a variable"));
            self.report(
                finding.help("use letters, digits and `_`, and start with a letter".to_owned()),
            );
        }
    }

    /// Declarations under any names.
    pub fn properties(&self, node: Option<&Node>) -> Declarations {
        let read = |(name, node): &(Named, Node)| {
            (name.name.clone(), Declaration { span: name.span, ..self.declaration(node) })
        };
        self.entries(node).iter().map(read).collect()
    }

    fn declaration(&self, node: &Node) -> Declaration {
        if !node.is_map() {
            return self.type_name(Some(node)).into();
        }
        let fields = self.fields(node, "a declaration", &KEYS);
        let ty = self.shaped_type(&fields);
        Declaration {
            span: node.span,
            default: fields.get("default").and_then(|node| self.constant(node, &ty, "default")),
            is_optional: self.boolean(fields.get("optional")).unwrap_or_default(),
            description: self.text(fields.get("description")),
            is_for_people: self.boolean(fields.get("for_people")).unwrap_or_default(),
            is_untrusted: self.boolean(fields.get("untrusted")).unwrap_or_default()
                || has_untrusted_part(node),
            ty,
        }
    }

    fn shaped_type(&self, fields: &Fields<'_>) -> Type {
        let mut ty = self.type_name(self.require(fields, "type"));
        match (&ty, fields.get("items"), fields.get("properties")) {
            (Type::Any, ..) | (_, None, None) => {}
            (Type::Array(_), Some(items), None) => ty = Type::array(self.declaration(items).ty),
            (Type::Object(_), None, properties) => {
                ty = Type::Object(Arc::new(self.properties(properties)))
            }
            _ => self.forbid(fields, ["items", "properties"], &format!("does not go with {ty}")),
        }
        let Some(node) = fields.get("enum") else { return ty };
        if node.is_list() && node.items().is_empty() {
            self.report(Finding::invalid(node.span, "an enum needs at least one value"));
        }
        let values: Option<Vec<_>> =
            self.list(node).iter().map(|item| self.constant(item, &ty, "enum")).collect();
        match values {
            Some(values) if !values.is_empty() => Type::OneOf(ty.into(), values.into()),
            _ => ty,
        }
    }

    pub(crate) fn type_name(&self, node: Option<&Node>) -> Type {
        self.word(node, &Type::NAMES).and_then(Type::named).unwrap_or_default()
    }

    fn constant(&self, node: &Node, ty: &Type, what: &str) -> Option<Value> {
        let mut value = node.to_value();
        let fitted = ty.fit(&mut value).map(|()| value);
        fitted
            .map_err(|wrong| {
                self.report(Finding::new(Rule::TypeMismatch, node.span, wrong.describe(what)))
            })
            .ok()
    }
}

/// A value is followed whole.
fn has_untrusted_part(declaration: &Node) -> bool {
    let properties =
        declaration.get("properties").into_iter().flat_map(Node::entries).map(|(_, node)| node);
    declaration.get("items").into_iter().chain(properties).any(|part| {
        part.get("untrusted").and_then(Node::scalar).is_some_and(|mark| *mark == true)
            || has_untrusted_part(part)
    })
}
