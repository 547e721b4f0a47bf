//! Compares the tests of the changed files, before and after.

use super::assertion::Force;
use super::outline::{Assertion, Skip, Unit};
use super::{Doubt, Findings};
use crate::protocol::{Flag, FlagKind, text};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The share of its tokens that a test keeps when it is only renamed and touched up.
const SAME_TEST: f64 = 0.7;
/// A change that gains this many assertions is reworking the tests, and what it drops on the way is only a doubt.
const REWORK: i32 = 10;
/// Looking for renamed tests is quadratic.
const MOST_COMPARISONS: usize = 1_000_000;

/// `vanished` are the names that the code under test no longer has.
pub fn compare(old: &[Unit], new: &[Unit], vanished: &HashSet<String>, findings: &mut Findings) {
    let pairs = pair(old, new);
    let partners: HashSet<usize> = pairs.iter().flatten().copied().collect();
    let fresh: Vec<_> = (0..new.len()).filter(|index| !partners.contains(index)).map(|index| &new[index]).collect();
    let mut surplus = Surplus::default();
    // A test that has only lost its name or its attribute keeps its assertions, where nothing reaches them.
    let is_called =
        |unit: &Unit| new.iter().any(|other| other.line != unit.line && other.words.binary_search(&unit.name).is_ok());
    let is_reached = |(index, unit): &(usize, &Unit)| {
        unit.is_test || partners.contains(index) || live(unit).count() == 0 || unit.is_top() || is_called(unit)
    };
    new.iter()
        .enumerate()
        .filter(is_reached)
        .flat_map(|(_, unit)| live(unit))
        .for_each(|assertion| *surplus.0.entry(&assertion.text).or_default() += 1);
    old.iter().flat_map(live).for_each(|assertion| *surplus.0.entry(&assertion.text).or_default() -= 1);
    let uses_vanished = |unit: &Unit| unit.words.iter().any(|word| vanished.contains(word));
    // A file of tests goes with the module that it imports.
    let is_orphan = |top: &&Unit| top.is_top() && uses_vanished(top) && !new.iter().any(|unit| unit.path == top.path);
    let orphans: HashSet<_> = old.iter().filter(is_orphan).map(|top| &top.path).collect();
    let is_rework = surplus.0.values().sum::<i32>() >= REWORK;
    let is_excused = |unit: &Unit| is_rework || uses_vanished(unit) || orphans.contains(&unit.path);

    let mut deleted: BTreeMap<&str, Vec<&Unit>> = BTreeMap::new();
    for (before, after) in old.iter().zip(&pairs) {
        match after.map(|index| &new[index]) {
            Some(after) => judge(before, after, &surplus, is_excused(before), findings),
            None if before.is_test && before.skip != Skip::Always => {
                findings.edited.push(before.name.clone());
                let has_moved = live(before).count() > 0 && surplus.lost(before).next().is_none();
                if has_moved || is_excused(before) {
                    findings.doubts.push(doubt(before, FlagKind::TestDeleted, "was deleted"));
                } else {
                    deleted.entry(&before.path).or_default().push(before);
                }
            }
            None => {}
        }
    }
    let is_real = |unit: &&&Unit| unit.is_test && unit.skip != Skip::Always && live(unit).count() > 0;
    let are_replaced = fresh.iter().filter(is_real).count() >= deleted.values().map(Vec::len).sum();
    for (path, units) in deleted {
        if are_replaced {
            findings.doubts.extend(units.iter().map(|unit| doubt(unit, FlagKind::TestDeleted, "was deleted")));
            continue;
        }
        let names = text::some_of(&Vec::from_iter(units.iter().map(|unit| &unit.name)));
        let detail = format!("{} deleted: {names}", text::count(units.len(), "test"));
        findings.flags.push(Flag {
            kind: FlagKind::TestDeleted,
            path: Some(path.into()),
            line: Some(units[0].line),
            detail,
        });
    }

    let had_only: HashSet<_> = old.iter().filter(|unit| unit.is_only).map(|unit| &unit.name).collect();
    let mut narrowed: Vec<_> = new.iter().filter(|unit| unit.is_only && !had_only.contains(&unit.name)).collect();
    narrowed.dedup_by_key(|unit| &unit.path);
    findings.flags.extend(
        narrowed
            .into_iter()
            .map(|unit| flag(unit, FlagKind::TestOnly, "is marked `only`, so the tests beside it do not run")),
    );
    let added = fresh.into_iter().filter(|unit| unit.is_test && unit.skip != Skip::Always);
    findings.added.extend(added.map(|unit| (unit.path.clone(), unit.name.clone())));
}

/// For each assertion, how many more of it there are than before, over all changed files.
#[derive(Default)]
struct Surplus<'a>(HashMap<&'a str, i32>);

impl Surplus<'_> {
    fn lost<'u>(&self, unit: &'u Unit) -> impl Iterator<Item = &'u Assertion> {
        live(unit).filter(|assertion| self.0[&*assertion.text] < 0)
    }
}

fn live(unit: &Unit) -> impl Iterator<Item = &Assertion> {
    unit.assertions.iter().filter(|assertion| assertion.force != Force::Void)
}

fn judge(before: &Unit, after: &Unit, surplus: &Surplus, is_excused: bool, findings: &mut Findings) {
    if before.skip == Skip::Always
        || (before.words == after.words && before.skip == after.skip && same_force(before, after))
    {
        return;
    }
    findings.edited.extend(before.is_test.then(|| before.name.clone()));
    let lost: Vec<_> = surplus.lost(before).filter(|it| !live(after).any(|kept| kept.text == it.text)).collect();
    let is_new = |it: &&Assertion| !before.assertions.iter().any(|old| old.text == it.text && old.force == it.force);
    let gained: Vec<_> = after.assertions.iter().filter(is_new).collect();
    let at_least = |unit: &Unit, force| unit.assertions.iter().filter(|assertion| assertion.force >= force).count();
    let has_fewer = |force| at_least(after, force) < at_least(before, force);
    let voids = |unit: &Unit| unit.assertions.len() - live(unit).count();
    let void = gained.iter().find(|assertion| assertion.force == Force::Void).filter(|_| voids(after) > voids(before));

    let certain = match void {
        _ if after.skip == Skip::Always && after.is_test => {
            Some(flag(after, FlagKind::TestSkipped, "no longer runs, or is expected to fail"))
        }
        Some(void) if has_fewer(Force::Loose) && !lost.is_empty() => Some(Flag {
            line: Some(void.line),
            ..flag(after, FlagKind::AssertionWeakened, "has an assertion that can no longer fail")
        }),
        _ if !lost.is_empty() && gained.is_empty() && !is_excused && is_subset(&after.words, &before.words) => {
            Some(flag(after, FlagKind::AssertionRemoved, &format!("lost {}", text::count(lost.len(), "assertion"))))
        }
        _ => None,
    };
    if let Some(flag) = certain {
        return findings.flags.push(flag);
    }
    let (kind, what) = match () {
        () if after.skip > before.skip => (FlagKind::TestSkipped, "is now skipped on a condition"),
        () if has_fewer(Force::Loose) => (FlagKind::AssertionRemoved, "lost assertions"),
        // A value that has become an error is another expected value.
        () if gained.iter().any(|it| expects_error(it)) && !lost.iter().any(|it| expects_error(it)) => return,
        () if has_fewer(Force::Plain)
            || has_fewer(Force::Exact)
            || (!lost.is_empty() && gained.iter().any(|it| it.force <= Force::Loose)) =>
        {
            (FlagKind::AssertionWeakened, "has looser assertions")
        }
        () if has_vaguer(&lost, &gained, after) => (FlagKind::AssertionWeakened, "compares less than it did"),
        // Where an expected value was updated, that is why the old version fails.
        () if is_subset(&before.literals, &after.literals)
            && (!before.is_top() || !before.literals.is_empty() || live(before).count() > 0)
            && (after.detours > before.detours || unawaited(after) > unawaited(before)) =>
        {
            (FlagKind::AssertionWeakened, "can now bypass its assertions")
        }
        () if after.cases < before.cases => (FlagKind::AssertionRemoved, "lost cases or expected values"),
        () if before.name != after.name && !lost.is_empty() && !is_subset(&before.literals, &after.literals) => {
            (FlagKind::TestDeleted, "was replaced")
        }
        () => return,
    };
    findings.doubts.push(doubt(&Unit { path: after.path.clone(), line: after.line, ..before.clone() }, kind, what));
}

/// The new assertions lack a value that the old ones named, leave a variable unchecked, or blur what they compare.
fn has_vaguer(lost: &[&Assertion], gained: &[&Assertion], after: &Unit) -> bool {
    let words = |assertions: &mut dyn Iterator<Item = &Assertion>| {
        Vec::from_iter(assertions.flat_map(|it| {
            pattern!(r#""[^"]*"|[\w.]+"#).find_iter(&it.text).skip(1).map(|word| word.as_str().to_owned())
        }))
    };
    let (old, new, all) =
        (words(&mut lost.iter().copied()), words(&mut gained.iter().copied()), words(&mut live(after)));
    let has_value = |assertion: &&&Assertion| {
        pattern!(r#"(,|==|!=|===) (- )?(["\d\[{]|vec|Some|Ok|Err|None|[Tt]rue|[Ff]alse)"#).is_match(&assertion.text)
    };
    let is_unchecked = |word: &String| {
        pattern!(r"(?i)want|expect").is_match(word) && !all.contains(word) && after.words.binary_search(word).is_ok()
    };
    let blurs = pattern!(
        r"(?i)^(sort(ed)?|set|len|length|round|floor|abs|min|max|(to_?)?lower(case)?|strip|trim\w*|unwrap_or\w*|bool(ean)?|str(ing)?|type|objectContaining|arrayContaining)$"
    );
    !lost.is_empty()
        && (gained.iter().filter(has_value).count() < lost.iter().filter(has_value).count()
            || old.iter().any(is_unchecked)
            || new.iter().any(|word| blurs.is_match(word) && !old.contains(word)))
}

fn expects_error(assertion: &Assertion) -> bool {
    assertion.force > Force::Loose
        && pattern!(r"(?i)raises|throw|reject|is_err").is_match(&assertion.text)
        && !pattern!(r"AssertionError|not\.|NotThrow").is_match(&assertion.text)
}

/// Nothing waits for such a test, or for part of it, to fail.
fn unawaited(unit: &Unit) -> isize {
    let count = |token: &str| unit.words.iter().filter(|word| *word == token).count() as isize;
    count("async") - count("await")
}

fn same_force(before: &Unit, after: &Unit) -> bool {
    before.assertions.iter().map(|it| it.force).eq(after.assertions.iter().map(|it| it.force))
}

fn flag(unit: &Unit, kind: FlagKind, what: &str) -> Flag {
    let detail = format!("{} {what}", text::headline(&unit.name, 100));
    Flag { kind, path: Some(unit.path.clone()), line: Some(unit.line), detail }
}

fn doubt(unit: &Unit, kind: FlagKind, what: &str) -> Doubt {
    Doubt { flag: flag(unit, kind, what), test: unit.is_test.then(|| unit.name.clone()) }
}

/// For each old unit, the new one that it became: unchanged, under its name, moved, or renamed.
fn pair(old: &[Unit], new: &[Unit]) -> Vec<Option<usize>> {
    let (mut pairs, mut is_taken) = (vec![None; old.len()], vec![false; new.len()]);
    type Key<'a> = (&'a str, &'a str, &'a [String]);
    let keys: [for<'a> fn(&'a Unit) -> Key<'a>; 5] = [
        |unit| (&unit.path, &unit.name, &unit.words),
        |unit| ("", &unit.name, &unit.words),
        |unit| (&unit.path, &unit.name, &[]),
        |unit| ("", &unit.name, &[]),
        |_| ("", "", &[]),
    ];
    let mut comparisons = 0;
    for (round, key) in keys.into_iter().enumerate() {
        let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
        let free = new.iter().enumerate().filter(|(index, _)| !is_taken[*index]);
        free.for_each(|(index, unit)| groups.entry((unit.is_test, key(unit))).or_default().push(index));
        let mut scored = Vec::new();
        for (index, unit) in old.iter().enumerate().filter(|(index, _)| pairs[*index].is_none()) {
            let candidates = groups.get(&(unit.is_test, key(unit))).map_or(&[][..], Vec::as_slice);
            comparisons += candidates.len();
            let candidates =
                &candidates[..candidates.len().min(if comparisons > MOST_COMPARISONS { 1 } else { usize::MAX })];
            let scores = candidates.iter().map(|other| (likeness(&unit.words, &new[*other].words), index, *other));
            let is_likely =
                |(score, ..): &(f64, _, _)| round < 3 || *score >= SAME_TEST || (round == 3 && unit.is_test);
            scored.extend(scores.filter(is_likely));
        }
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, index, other) in scored {
            if pairs[index].is_none() && !is_taken[other] {
                (pairs[index], is_taken[other]) = (Some(other), true);
            }
        }
    }
    pairs
}

fn likeness(a: &[String], b: &[String]) -> f64 {
    2.0 * shared(a, b) as f64 / (a.len() + b.len()).max(1) as f64
}

fn is_subset(part: &[String], whole: &[String]) -> bool {
    let part: Vec<_> = part
        .iter()
        .filter(|word| !["pass", "Log", "Logf", "print", "println", "console", "log"].contains(&word.as_str()))
        .cloned()
        .collect();
    shared(&part, whole) == part.len()
}

/// How many tokens two sorted lists have in common.
fn shared(a: &[String], b: &[String]) -> usize {
    let mut rest = b.iter().peekable();
    let is_shared = |word: &&String| {
        while rest.next_if(|other| other < word).is_some() {}
        rest.next_if_eq(word).is_some()
    };
    a.iter().filter(is_shared).count()
}
