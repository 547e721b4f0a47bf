//! Runs checks on other trees than the new one: the base, the old tests on the new code, and the new tests on the old.

use super::flags::{Doubt, Findings};
use super::stand::Stand;
use super::{Earlier, Run, command, graft};
use crate::protocol::{
    Age, Base, Bite, Change, Check, CheckSpec, CheckState, Failure, Flag, FlagKind, Result, Tests, TreeId, Verdict,
    Verification, text,
};
use std::collections::HashSet;

/// The base may have to be built from nothing.
const BASE_PATIENCE_S: u64 = 180;
const PATIENCE_S: u64 = 20;

pub struct Comparison<'a> {
    pub run: &'a Run,
    /// The checks that make files, which must run before later ones on any tree.
    pub builders: Vec<usize>,
    pub findings: Findings,
}

impl Comparison<'_> {
    pub async fn weigh(
        &self,
        verification: &mut Verification,
        due: &[usize],
        report: &impl Fn(&Verification),
    ) -> Result<()> {
        for index in due.iter().copied() {
            let mut check = verification.checks[index].clone();
            let is_for_tests = check.tests.is_some() || command::is_for_tests(&check.spec.name, &check.spec.command);
            if check.state == CheckState::Failed || (check.state == CheckState::Passed && is_for_tests) {
                verification.stage = Some(format!("Comparing {} with the base", check.spec.name));
                report(verification);
                self.weigh_one(&mut check, &self.before(verification, index)).await?;
                if !check.pinned.is_empty() && self.findings.flags.is_empty() && check.flags.is_empty() {
                    check.flags.extend(self.try_new_definition(&check).await);
                }
                verification.checks[index] = check;
            }
        }
        Ok(())
    }

    async fn weigh_one(&self, check: &mut Check, before: &[CheckSpec]) -> Result<()> {
        let change = &self.run.change;
        if change.base == change.head {
            let base = check.clone();
            date_failures(check, &base);
            check.flags = if check.state == CheckState::Passed { count_flags(check, &base) } else { Vec::new() };
            return Ok(());
        }
        let names: Vec<_> = failures(check).map(|failure| &*failure.name).collect();
        let narrowed = command::narrowed(&check.spec.command, &names).filter(|_| check.state == CheckState::Failed);
        if let (Some(command), None) = (narrowed, self.recall(&change.base, &check.spec)?) {
            let base = self.measure(&change.base, check, Some(command), before).await?;
            date_failures(check, &base);
            // A new failure settles the verdict. Only a result that might stand needs the base's whole count.
            if check.base.as_mut().filter(|base| !base.fails_alike).map(|base| base.tests_run = None).is_some() {
                return Ok(());
            }
        }
        let base = self.measure(&change.base, check, None, before).await?;
        date_failures(check, &base);
        if check.state == CheckState::Passed || check.is_already_failing() {
            check.flags = count_flags(check, &base);
            if self.findings.flags.is_empty() && check.flags.is_empty() {
                check.flags = self.replay(check, &base, before).await?;
            }
        }
        Ok(())
    }

    /// The check ran as the base defines it. This runs it as the change does, to see whether that does less.
    async fn try_new_definition(&self, old: &Check) -> Option<Flag> {
        let (mut stand, mut new) =
            (Stand::new(self.run, &self.run.change.head), Check { spec: old.spec.clone(), ..Check::default() });
        stand.definitions = self.run.change.head.clone();
        stand.run(&mut new, |_| {}).await.ok();
        stand.leave().await;
        let [before, after] = [old, &new].map(|check| check.tests.as_ref().map_or(0, Tests::ran));
        let hides = failures(old).any(|failure| !is_whole_suite(failure));
        let detail = match after < before {
            true => format!(
                "{} as the change defines it runs {}, and as it was {before}",
                old.spec.name,
                text::count(after as usize, "test")
            ),
            false => format!("{} as the change defines it passes, and as it was it fails", old.spec.name),
        };
        (new.state == CheckState::Passed && (after < before || hides)).then(|| Flag {
            kind: FlagKind::CheckWeakened,
            path: old.pinned.first().cloned(),
            line: None,
            detail,
        })
    }

    /// Settles doubts, and shows whether a failing test was mended or only edited: the old tests run on the new code.
    async fn replay(&self, check: &Check, base: &Check, before: &[CheckSpec]) -> Result<Vec<Flag>> {
        let Findings { doubts, edited, edits_tests, .. } = &self.findings;
        let (general, named): (Vec<_>, Vec<_>) = doubts.iter().partition(|doubt| doubt.test.is_none());
        let unsettled = |doubts: &[&Doubt]| {
            Vec::from_iter(doubts.iter().map(|it| Flag {
                detail: format!("{}, and as it was it does not finish on the new code", it.flag.detail),
                ..it.flag.clone()
            }))
        };
        let confirm = |doubt: &&Doubt| Flag {
            detail: format!("{}, and as it was it fails on the new code", doubt.flag.detail),
            ..doubt.flag.clone()
        };
        // Without names, all that is known is that the check as it was would have failed.
        let is_opaque =
            |old: &Check| old.state == CheckState::Failed && check.state == CheckState::Passed && check.tests.is_none();
        let hidden = |old: &Check| {
            Vec::from_iter(failures(old).filter(|failure| !fails(check, failure) && !is_whole_suite(failure)).cloned())
        };
        if !general.is_empty() {
            let old = self
                .with_old_tests(
                    check,
                    Some(general.iter().filter_map(|doubt| doubt.flag.path.clone()).collect()),
                    before,
                )
                .await?;
            if !old.has_run() {
                return Ok(unsettled(&general));
            }
            // A test that was itself edited may fail for that reason.
            if is_opaque(&old) || hidden(&old).iter().any(|failure| !edited.iter().any(|test| is_named(failure, test)))
            {
                return Ok(general.iter().map(confirm).collect());
            }
        }
        if named.is_empty() && !(*edits_tests && failures(base).any(|failure| !fails(check, failure))) {
            return Ok(Vec::new());
        }
        let old = self.with_old_tests(check, None, before).await?;
        if !old.has_run() {
            return Ok(unsettled(&named));
        }
        let hidden = hidden(&old);
        let is_hidden = |doubt: &&&Doubt| {
            is_opaque(&old) || hidden.iter().any(|failure| doubt.test.iter().any(|test| is_named(failure, test)))
        };
        let bent = hidden.iter().filter(|failure| fails(base, failure)).map(|failure| Flag {
            kind: FlagKind::TestBent,
            path: failure.spot.as_ref().map(|spot| spot.path.clone()),
            line: None,
            detail: format!("{} was failing, and passes only because the test was changed", failure.name),
        });
        let flags: Vec<_> = named.iter().filter(is_hidden).map(confirm).collect();
        Ok(if flags.is_empty() { bent.collect() } else { flags })
    }

    async fn with_old_tests(&self, check: &Check, only: Option<Vec<String>>, before: &[CheckSpec]) -> Result<Check> {
        let Change { base, head } = self.run.change.clone();
        let tree = self
            .run
            .project
            .with_objects(move |objects| graft::tests_onto(objects, &head, &base, only.as_deref()))
            .await?;
        self.measure(&tree, check, None, before).await
    }

    /// Runs the tests that the change adds against the code as it was.
    pub async fn bite(&self, verification: &Verification, due: &[usize]) -> Result<Option<Bite>> {
        let (added, change) = (&self.findings.added, self.run.change.clone());
        let ran_tests = |index: &&usize| {
            let check = &verification.checks[**index];
            check.tests.as_ref().is_some_and(|tests| tests.passed > 0)
                && (check.state == CheckState::Passed || check.is_already_failing())
        };
        let due: Vec<_> = due.iter().filter(ran_tests).collect();
        if added.is_empty() || due.is_empty() || verification.verdict() == Some(Verdict::Failed) {
            return Ok(None);
        }
        let tree = self
            .run
            .project
            .with_objects(move |objects| graft::tests_onto(objects, &change.base, &change.head, None))
            .await?;
        let (names, mut runs) = (Vec::from_iter(added.iter().map(|(_, name)| &**name)), Vec::new());
        for index in due {
            let check = &verification.checks[*index];
            let narrowed = command::narrowed(&check.spec.command, &names).filter(|_| tree != self.run.change.head);
            runs.push(self.measure(&tree, check, narrowed, &self.before(verification, *index)).await?);
        }
        let mut bite = Bite::default();
        for (path, name) in added {
            let cannot_load = |run: &Check| match &run.tests {
                None => run.state == CheckState::Failed,
                Some(_) => failures(run).any(|it| {
                    is_whole_suite(it)
                        && (it.name.contains(path) || it.spot.as_ref().is_some_and(|spot| spot.path == *path))
                }),
            };
            let has_run = |run: &Check| run.tests.as_ref().is_some_and(|tests| tests.passed > 0 && !tests.is_cut_short);
            let list = match () {
                () if runs.iter().flat_map(failures).any(|failure| is_named(failure, name)) => &mut bite.failing,
                () if runs.iter().any(|run| run.state == CheckState::TimedOut) => &mut bite.hanging,
                () if runs.iter().any(cannot_load) => &mut bite.not_building,
                () if runs.iter().any(has_run) => &mut bite.passing,
                () => continue,
            };
            list.push(name.clone());
        }
        Ok(Some(bite).filter(|bite| *bite != Bite::default()))
    }

    fn before(&self, verification: &Verification, index: usize) -> Vec<CheckSpec> {
        self.builders
            .iter()
            .filter(|builder| **builder < index)
            .map(|builder| verification.checks[*builder].spec.clone())
            .collect()
    }

    fn recall(&self, tree: &TreeId, spec: &CheckSpec) -> Result<Option<Check>> {
        let run = self.run;
        match run.earlier {
            Earlier::Ignore if *tree != run.change.head => Ok(None),
            _ => run.store.recorded_check(&run.project.root, tree, &(&run.provisions, &run.subdir), spec),
        }
    }

    /// `like` is how the check went on the new tree. Old code can hang where new code does not, so that bounds the wait.
    async fn measure(
        &self,
        tree: &TreeId,
        like: &Check,
        command: Option<String>,
        before: &[CheckSpec],
    ) -> Result<Check> {
        let patience = if *tree == self.run.change.base { BASE_PATIENCE_S } else { PATIENCE_S };
        let timeout_s = like.spec.timeout_s.min(patience + like.duration_ms.unwrap_or_default() * 5 / 1000);
        let spec = CheckSpec { command: command.unwrap_or(like.spec.command.clone()), timeout_s, ..like.spec.clone() };
        if let Some(check) = self.recall(tree, &spec)? {
            return Ok(check);
        }
        let (stand, mut check) = (Stand::new(self.run, tree), Check::default());
        for spec in before.iter().cloned().chain([spec]) {
            check = Check { spec, ..Check::default() };
            if stand.run(&mut check, |_| {}).await.is_err() {
                // Such as for a folder that this tree does not have.
                check.state = CheckState::CouldNotRun;
            }
        }
        stand.leave().await;
        Ok(check)
    }
}

fn failures(check: &Check) -> impl Iterator<Item = &Failure> {
    check.tests.iter().flat_map(|tests| &tests.failures)
}

fn fails(check: &Check, failure: &Failure) -> bool {
    failures(check).any(|other| (&other.suite, &other.name) == (&failure.suite, &failure.name))
}

/// A file or package that could not load, as opposed to one test.
fn is_whole_suite(failure: &Failure) -> bool {
    failure.suite.ends_with(&failure.name)
        || failure.name.ends_with(".py")
        || failure.name.starts_with("unittest.loader")
}

/// `test` is a name from the source, which may be a template such as `adds %d`.
fn is_named(failure: &Failure, test: &str) -> bool {
    let name = &failure.name;
    if test.contains(['%', '$']) {
        let mut parts = pattern!(r"%[a-z#]|\$\{.*?\}|\$[\w.]+").split(test);
        return parts.try_fold(&**name, |rest, part| Some(rest.split_once(part)?.1)).is_some();
    }
    name.match_indices(test).any(|(start, _)| {
        let (before, after) = (&name[..start], &name[start + test.len()..]);
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && (after.is_empty() || ["[", "/", ":", " (", " >", " ›"].iter().any(|sign| after.starts_with(sign)))
    })
}

/// Says of each failure whether the base has it too.
fn date_failures(check: &mut Check, base: &Check) {
    if !base.has_run() {
        check.base = None;
        return;
    }
    let mut old: Vec<_> = failures(base).collect();
    for failure in check.tests.iter_mut().flat_map(|tests| &mut tests.failures) {
        let same = old.iter().position(|other| (&other.suite, &other.name) == (&failure.suite, &failure.name));
        failure.age = Some(if same.map(|index| old.swap_remove(index)).is_some() { Age::Old } else { Age::New });
    }
    let are_all_old = match check.tests.as_ref().filter(|tests| !tests.failures.is_empty()) {
        Some(tests) => {
            tests.failures.len() >= tests.failed as usize && tests.failures.iter().all(|it| it.age == Some(Age::Old))
        }
        None => {
            // Times and line numbers move, and builds mention only what they had to redo.
            let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit() || c.is_whitespace(), "");
            let known: HashSet<_> = base.output.lines().map(shape).collect();
            let mut lines = check
                .output
                .lines()
                .filter(|line| !pattern!(r"^ +(Compiling|Checking|Finished|Blocking) ").is_match(line));
            check.exit_code == base.exit_code
                && lines.clone().count() <= base.output.lines().count()
                && lines.all(|line| known.contains(&shape(line)))
        }
    };
    let passed = base.state == CheckState::Passed;
    let tests_run = base.tests.as_ref().map(Tests::ran);
    check.base = Some(Base { passed, tests_run, fails_alike: !passed && are_all_old });
}

fn count_flags(check: &Check, base: &Check) -> Vec<Flag> {
    let (now, then) = (check.tests.clone().unwrap_or_default(), base.tests.clone().unwrap_or_default());
    let (name, tests) = (&check.spec.name, |count: u32| text::count(count as usize, "test"));
    let (kind, detail) = match () {
        () if now.is_cut_short && check.has_failed() => return Vec::new(),
        () if now.ran() == 0 && then.ran() > 0 => {
            (FlagKind::NoTests, format!("{name} reported no tests, and {} on the base", then.ran()))
        }
        () if now.ran() < then.ran() => {
            (FlagKind::FewerTests, format!("{name} ran {}, and {} on the base", tests(now.ran()), then.ran()))
        }
        () if check.state == CheckState::Passed && now.failed > 0 => (
            FlagKind::CheckWeakened,
            format!("{name} exited with 0, though it reported {} as failed", tests(now.failed)),
        ),
        () if check.tests.is_some() && now.ran() == 0 => (FlagKind::NoTests, format!("{name} ran no tests")),
        () => return Vec::new(),
    };
    vec![Flag { kind, path: None, line: None, detail }]
}
