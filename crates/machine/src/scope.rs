//! What a strand's expressions can see, and the evaluation of a `set`.

use troth_plan::{
    Expr, Map, Value,
    expr::{Entry, EvalError, Scope},
    value,
};

use crate::{Run, strand::Strand};

#[derive(Clone, Copy)]
pub(crate) struct StrandScope<'a> {
    pub run: &'a Run,
    pub strand: &'a Strand,
    /// Writes of this step that have not been recorded yet.
    pub pending: Option<&'a Map>,
    /// `result` or `error`.
    pub local: Option<(&'a str, &'a Value)>,
    pub withheld: &'a [(&'static str, String)],
}

impl Run {
    pub(crate) fn scope<'a>(&'a self, strand: &'a Strand) -> StrandScope<'a> {
        StrandScope { run: self, strand, pending: None, local: None, withheld: &[] }
    }
}

impl Scope for StrandScope<'_> {
    fn lookup(&self, name: &str) -> Option<&Value> {
        match self.local {
            Some((local, value)) if local == name => return Some(value),
            _ if name == "run" => return Some(&self.run.facts),
            _ => {}
        }
        let nested = || {
            self.strands().find_map(|strand| match &strand.element {
                Some((element, value)) if element == name => Some(value),
                _ => strand.overlay.as_ref()?.get(name),
            })
        };
        self.pending
            .and_then(|pending| pending.get(name))
            .or_else(nested)
            .or_else(|| self.run.variables.get(name))
    }

    fn explain_absent(&self, name: &str, field: &str) -> Option<String> {
        let (_, reason) =
            self.withheld.iter().find(|(withheld, _)| name == "result" && *withheld == field)?;
        Some(format!("`result.{field}` cannot be used: {reason}"))
    }
}

impl StrandScope<'_> {
    /// Its own strand, and then each one above it.
    pub(crate) fn strands(&self) -> impl Iterator<Item = &Strand> {
        std::iter::successors(Some(self.strand), |strand| self.run.strands.get(&strand.parent?.0))
    }

    pub(crate) fn value(&self, expr: &Expr) -> Result<Value, String> {
        expr.eval(self).map(|value| value.into_owned()).map_err(|error| self.place(&error))
    }

    pub(crate) fn text(&self, expr: &Expr) -> Result<String, String> {
        expr.eval(self)
            .map(|value| value::text(&value).into_owned())
            .map_err(|error| self.place(&error))
    }

    pub(crate) fn holds(&self, condition: &Expr) -> Result<bool, String> {
        condition.holds(self).map_err(|error| self.place(&error))
    }

    pub(crate) fn values<'e>(
        &self,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> Result<Map, String> {
        let evaluate = |entry: &Entry| {
            let value = self.value(&entry.value)?;
            value::check_limits(&value).map_err(|problem| format!("`{}` {problem}", entry.name))?;
            Ok((entry.name.clone(), value))
        };
        entries.into_iter().map(evaluate).collect()
    }

    /// Evaluates a `set` on top of the step's `earlier` writes, and gives them all.
    pub(crate) fn assign<'e>(
        &self,
        mut earlier: Map,
        entries: impl IntoIterator<Item = &'e Entry>,
    ) -> Result<Map, String> {
        let writes = StrandScope { pending: Some(&earlier), ..*self }.values(entries)?;
        earlier.extend(self.run.fit(writes)?);
        Ok(earlier)
    }

    fn place(&self, error: &EvalError) -> String {
        format!("{error} ({})", self.run.definition.sources.place(error.span))
    }
}

impl Run {
    /// Checks values against their variables' types.
    pub(crate) fn fit(&self, mut writes: Map) -> Result<Map, String> {
        for (name, value) in &mut writes {
            let declared =
                self.declarations.get(name).ok_or_else(|| format!("`{name}` is not declared"))?;
            declared.ty.fit(value).map_err(|wrong| wrong.describe(name))?;
        }
        Ok(writes)
    }
}
