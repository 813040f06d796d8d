//! The way by which a mark has come, hop by hop.

use troth_plan::Span;

use super::state::{Cell, Mark};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Trail(usize);

#[derive(Clone)]
pub(super) struct Hop<'a> {
    pub span: Span,
    pub activity: Option<&'a str>,
    /// In the finding's one line.
    pub name: String,
    pub label: String,
}

#[derive(Clone)]
enum Link<'a> {
    Hop(Hop<'a>, Option<Trail>),
    /// Whatever a child's caller has there.
    Given(Cell<'a>),
}

#[derive(Default)]
pub(super) struct Trails<'a>(Vec<Link<'a>>);

impl<'a> Trails<'a> {
    fn push(&mut self, link: Link<'a>) -> Trail {
        self.0.push(link);
        Trail(self.0.len() - 1)
    }

    pub(super) fn begin(&mut self, hop: Hop<'a>) -> Mark {
        Mark::always(self.push(Link::Hop(hop, None)))
    }

    pub(super) fn given(&mut self, cell: Cell<'a>) -> Mark {
        Mark::always(self.push(Link::Given(cell)))
    }

    pub(super) fn extend(&mut self, mark: Mark, hop: Hop<'a>) -> Mark {
        Mark { trail: self.push(Link::Hop(hop, Some(mark.trail))), ..mark }
    }

    /// First to last, and what a caller gave, if it began there.
    pub(super) fn hops(&self, trail: Trail) -> (Vec<Hop<'a>>, Option<Cell<'a>>) {
        let (mut hops, mut given, mut next) = (Vec::new(), None, Some(trail));
        while let Some(link) = next.take().and_then(|Trail(at)| self.0.get(at)) {
            match link {
                Link::Hop(hop, earlier) => (_, next) = (hops.push(hop.clone()), *earlier),
                Link::Given(cell) => given = Some(*cell),
            }
        }
        hops.reverse();
        (hops, given)
    }

    /// A child's trail, behind that of what its caller gave it.
    pub(super) fn graft(
        &mut self,
        trail: Trail,
        caller: impl FnOnce(Cell<'a>) -> Option<Trail>,
    ) -> Trail {
        let (hops, given) = self.hops(trail);
        let Some(stock) = given.and_then(caller) else { return trail };
        hops.into_iter().fold(stock, |earlier, hop| self.push(Link::Hop(hop, Some(earlier))))
    }
}
