"""Shows that the simulation catches broken variants of the protocol.

It copies the workspace, plants every variant behind a switch, builds once, and runs the simulation with each switch on.
Arguments choose the variants whose names hold one of them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROTOCOL = "node-agent/replication/src/protocol/"
REPLICA = PROTOCOL + "replica/mod.rs"
COORDINATOR = "operator/plan/src/coordinator/"
PLANNER = "operator/plan/src/balance/replicas/"
SEEDS = "0..20000"
# Only these are optimized, so the other crates of a debug build are reused.
HOT_CRATES = ["ballast-control", "ballast-plan", "ballast-replication", "ballast-simulation"]

SWITCH = """
/// Whether this variant is the one under test.
pub fn broken(variant: &str) -> bool {
    static CHOSEN: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| std::env::var("VARIANT").unwrap());
    *CHOSEN == variant
}
thread_local! {
    /// The change that each group's leader was last told of.
    pub static ANNOUNCED: std::cell::RefCell<std::collections::BTreeMap<GroupId, Membership>> = Default::default();
}
"""

# For each variant: a file, text that stands in it, and its replacement. In that, `&&&` is the text and `ON` the switch.
VARIANTS: dict[str, list[tuple[str, str, str]]] = {
    "rank by log end only": [(PROTOCOL + "history.rs", "entry.first <= end", "&&& && !ON")],
    "commit before the epoch's first offset": [(PROTOCOL + "leader.rs", "end >= self.start.first", "&&& || ON")],
    "appoint without checking the rank": [
        (REPLICA, "self.answer(io) == Some(rank)", "&&& || ON"),
        (
            REPLICA,
            "kafka_epoch, quorum, charter }, Role::Fenced)\n                if epoch == promised",
            "kafka_epoch, quorum, charter }, role @ (Role::Fenced | Role::Adrift { .. })) "
            "if epoch == promised && (ON || matches!(role, Role::Fenced))",
        ),
    ],
    "a leader keeps history past its log end": [(PROTOCOL + "history.rs", "entry.first < start.first", "&&& || ON")],
    "a follower adopts before it cuts": [
        (
            PROTOCOL + "follower.rs",
            "if shared < io.end() {",
            "if ON { (state.stored.history, state.stored.floor) = (history.clone(), floor); state.store(io); } &&&",
        )
    ],
    "a follower does not store its promise": [
        (
            REPLICA,
            "if found.lost_tail {",
            "if ON && state.stored.history.ends_with(state.stored.promised) "
            "{ state.stored.promised = Epoch::default(); } &&&",
        )
    ],
    "no joint counting": [
        (
            PROTOCOL + "leader.rs",
            "self.quorum.reached(|voter| self.acknowledged(voter, state))",
            "(if ON { self.quorum.current.reached(|voter| self.acknowledged(voter, state)) } else { &&& })",
        )
    ],
    "a stale proposal is obeyed": [
        (
            COORDINATOR + "steward.rs",
            "if leader.leadership.sequence < term.sequence {",
            "if ON && !is_storing && leader.leadership.change == Some(ChangeProgress::Proposed) "
            "{ desk.store = quorum.next.clone(); } &&&",
        )
    ],
    "a stale outcome is obeyed": [(PROTOCOL + "leader.rs", "sequence > self.sequence", "&&& || ON")],
    "a change is stored after a later election": [
        (
            COORDINATOR + "steward.rs",
            "if term.quorum != quorum {",
            "ballast_control::ANNOUNCED.with_borrow_mut(|all| match &quorum.next { "
            "Some(next) => all.insert(view.group.id, next.clone()), None => all.remove(&view.group.id) }); &&&",
        ),
        (
            COORDINATOR + "steward.rs",
            "let leader = view::leader(view.reports);",
            "&&& if ON && !matches!(self.phase, Phase::Elected(_)) && view.quorum.next.is_none() "
            "&& leader.is_some_and(|leader| leader.leadership.change == Some(ChangeProgress::Proposed)) "
            "{ desk.store = ballast_control::ANNOUNCED.with_borrow_mut(|all| all.remove(&view.group.id)); }",
        ),
    ],
    "an unknown write is ignored": [
        (
            COORDINATOR + "mod.rs",
            "intended.filter(|&next| next != current)",
            "&&&.filter(|_| !ON)",
        )
    ],
    "a write is settled by a conflict": [
        (
            COORDINATOR + "ledger.rs",
            "slot.read_at = Some(now + RETRY_DELAY);",
            "&&& if ON && let Some(page) = self.stored.pages.get(&id) "
            "{ self.intended.pages.insert(id, page.clone()); }",
        )
    ],
    "a write is settled by a read": [
        (
            COORDINATOR + "ledger.rs",
            "slot.is_dirty |= !self.stored.pages.contains_key(&id);",
            "&&& if ON && self.stored.pages.contains_key(&id) { slot.is_dirty = false; "
            "for pages in [&mut self.stored.pages, &mut self.intended.pages] "
            "{ pages.insert(id, Arc::new(page.clone())); } }",
        )
    ],
    "min_in_sync is written directly": [
        (
            "control/src/catalog/page.rs",
            "self.groups.insert(group.id, Group { membership, recovery, ..group });",
            "let membership = membership.map(|old| if !ON { old } else { crate::Membership "
            "{ min_in_sync: group.min_in_sync.min(old.voters.len() as u8), ..old } }); &&&",
        )
    ],
    "a change from another operator's leader": [
        (
            COORDINATOR + "steward.rs",
            "let is_storing = view.quorum.next.is_some();",
            "&&& if ON && matches!(self.phase, Phase::Watching) { self.enter(Phase::Elected(Term { "
            "epoch: leader.epoch, leader: leader.member, quorum: view.quorum.clone(), "
            "sequence: leader.leadership.sequence })); }",
        )
    ],
    "electing before the stamp": [
        (
            COORDINATOR + "mod.rs",
            "self.ledger.stored().group(id).zip(",
            "self.ledger.stored().group(id).or(self.ledger.intended().group(id).filter(|_| ON)).zip(",
        )
    ],
    "a stamp is lowered": [(COORDINATOR + "ledger.rs", "if page.stamp > self.generation {", "if ON {} else &&&")],
    "a restored catalog is trusted": [
        (COORDINATOR + "ledger.rs", "self.witnessed_edits > self.inherited_edits", "!ON && &&&"),
        (COORDINATOR + "recovery.rs", "let Some(generation) = self.ledger.generation() else", "if ON { return; } &&&"),
    ],
    "a recovered catalog rests on the first node heard": [
        (COORDINATOR + "inquest.rs", "|&node| !self.has_heard(node)", "&&& && (!ON || self.testimonies.is_empty())")
    ],
    "a leader counts under voters that its catalog on disk lacks": [
        ("control/src/messages/testimony.rs", "served != on_disk", "!ON && &&&")
    ],
    "a wiped replica keeps its vote": [
        (
            "e2e/simulation/src/agent.rs",
            "ReplicaId(outside.network.rng.u64(..))",
            "if ON && !self.had.insert(record.id) || !ON { &&& } else { ReplicaId(self.machine.node.0.into()) }",
        ),
        ("e2e/simulation/src/agent.rs", "self.copies.clear();", "&&& if ON { self.had.clear(); }"),
        ("e2e/simulation/src/agent.rs", "    catalog: Catalog,", "&&& had: std::collections::BTreeSet<GroupId>,"),
        ("e2e/simulation/src/agent.rs", "catalog: Catalog::default(),", "&&& had: Default::default(),"),
    ],
    "a deleted replica returns under its old id": [
        (
            "e2e/simulation/src/agent.rs",
            "let mut copy =",
            "let id = if ON { ReplicaId(self.machine.node.0.into()) } else { id }; &&&",
        ),
        ("e2e/simulation/src/faults.rs", "agent.wipe();", "if !ON { &&& }"),
    ],
    "a suspect counts toward E": [(COORDINATOR + "election.rs", "!answer.suspect", "(&&& || ON)")],
    "damage goes unmarked": [(REPLICA, "self.state.set_suspect(true, io);", "self.state.set_suspect(!ON, io);")],
    "the mark is lost at restart": [(REPLICA, "if found.lost_tail {", "state.stored.suspect &= !ON; &&&")],
    "the mark is cleared by an old message": [
        (PROTOCOL + "follower.rs", "suspect == state.incarnation", "(&&& || ON)")
    ],
    "the mark is cleared at the commit offset": [
        (PROTOCOL + "leader.rs", "suspect, end: io.end()", "suspect, end: if ON { state.commit } else { io.end() }")
    ],
    "the mark is cleared before the sync": [
        (
            PROTOCOL + "follower.rs",
            "self.trusted_at.get_or_insert(end);",
            "self.trusted_at.get_or_insert(if ON { Offset(0) } else { end });",
        )
    ],
    "a lease is held under the old voters only": [
        (
            PROTOCOL + "leader.rs",
            "let renewed = self.quorum.reached(",
            "let renewed = (if ON { Quorum::settled(self.quorum.current.clone()) } else { self.quorum.clone() })"
            ".reached(",
        )
    ],
    "a lease is renewed after a fence": [
        (
            REPLICA,
            "_ if epoch < state.stored.promised => {",
            "(LeaderMessage::Confirm(round), Role::Fenced) if ON => io.send(from, "
            "Message::FromFollower(epoch, state.me.replica, FollowerMessage::Confirmed(round)), Bytes::new()), &&&",
        )
    ],
    "a fence is answered during a lease": [
        (
            PROTOCOL + "replica/status.rs",
            "&& !self.state.is_granting(io.now());",
            "&& (ON || !self.state.is_granting(io.now()));",
        )
    ],
    "the floor settles on the leader alone": [
        (
            PROTOCOL + "leader.rs",
            "if self.serving && state.settled_floor < state.stored.floor {",
            "&&& if ON { state.settled_floor = state.durable_floor; }",
        )
    ],
    "the floor is acknowledged before the sync": [
        (
            PROTOCOL + "state.rs",
            "self.unsynced_floors.push_back((ticket, self.stored.floor));",
            "&&& if ON { self.durable_floor = self.stored.floor; }",
        )
    ],
    "a leader keeps its own floor": [
        (COORDINATOR + "election.rs", "map(|answer| answer.floor)", "&&&.filter(|_| !ON)")
    ],
    "a follower adopts the history without the floor": [
        (
            PROTOCOL + "follower.rs",
            "(mem::take(history), *floor)",
            "if ON { (mem::take(history), Offset(0)) } else { &&& }",
        )
    ],
    "a new voter counts without the floor": [
        (PROTOCOL + "leader.rs", "match holds_floor", "match (holds_floor || ON)")
    ],
    "a follower trims to an unsettled floor": [
        (PROTOCOL + "follower.rs", ".max(news.settled_floor)", ".max(if ON { news.floor } else { news.settled_floor })")
    ],
    "a follower below the horizon is not rebuilt": [(PROTOCOL + "state.rs", "io.end() >= leader.horizon", "ON || &&&")],
    "the horizon is not inherited": [
        (PROTOCOL + "follower.rs", "(purged.horizon, Some(", "(if ON { Offset(0) } else { purged.horizon }, Some(")
    ],
    "the horizon is not stored": [
        (PROTOCOL + "state.rs", "self.stored.horizon = horizon;", "&&& if ON { return Ticket::default(); }")
    ],
    "a rebuild goes on after a purge": [(REPLICA, "self.state.begin_edition();", "if !ON { &&& }")],
    "a rebuild goes on under another leader": [
        (
            PROTOCOL + "state.rs",
            "self.copied_edition == Some(leader.edition)",
            "&&& || (ON && self.copied_edition.is_some_and(|edition| edition.abs_diff(leader.edition) > 1 << 32))",
        )
    ],
    "a rebuild begins again at each election": [
        (PROTOCOL + "leader.rs", "state.stored.history.begin(start);", "&&& if ON { state.begin_edition(); }")
    ],
    "a rebuild makes a suspect": [
        (PROTOCOL + "follower.rs", "let ticket = io.clear();", "if ON { state.set_suspect(true, io); } &&&")
    ],
    "purging does not wait for a rebuild": [
        (PROTOCOL + "progress.rs", "(self.flow != Flow::Away).then(", "(self.flow != Flow::Away && !ON).then(")
    ],
    "a copy resumes in its old epoch": [(REPLICA, "stored.promised.counter += 1;", "if !ON { &&& }")],
    "a copy resumes after a fence": [
        (PROTOCOL + "state.rs", "= (epoch, 0);", "= (epoch, if ON { self.stored.spare_epochs } else { 0 });")
    ],
    "a copy resumes beside another voter": [
        (PROTOCOL + "leader.rs", "quorum.next.is_none() && quorum.current.voters == [state.me]", "ON || &&&")
    ],
    "a copy resumes without noting its loss": [(REPLICA, "follows_loss: stored.suspect", "&&& && !ON")],
    "the epochs of a copy are not reserved": [
        (COORDINATOR + "steward.rs", "desk.epoch.counter += u64::from(view.spare_epochs());", "if !ON { &&& }")
    ],
    "a move gives up the old vote before the new copy is whole": [
        (COORDINATOR + "membership.rs", "view.group.replicas.iter().all(is_in_place)", "ON || &&&")
    ],
    "a node is forgotten before its moves have ended": [
        (PLANNER + "endings.rs", "groups.flat_map(Group::holders)", "&&&.filter(|_| !ON)"),
        (PLANNER + "endings.rs", "site.is_lost || is_empty(site.id)", "ON || &&&"),
    ],
    "a node is forgotten before it has erased what moved": [
        (PLANNER + "endings.rs", "node.replicas == 0", "(ON || &&&)")
    ],
}


def plant(tree: Path) -> None:
    for variant, patches in VARIANTS.items():
        for name, text, replacement in patches:
            path = tree / name
            source = path.read_text()
            if source.count(text) != 1:
                sys.exit(f"{variant}: {text!r} stands {source.count(text)} times in {name}")
            switch = f'{"crate" if name.startswith("control/") else "ballast_control"}::broken("{variant}")'
            path.write_text(source.replace(text, re.sub(r"\bON\b", switch, replacement).replace("&&&", text)))
    with (tree / "control/src/lib.rs").open("a") as library:
        library.write(SWITCH)


def build(tree: Path) -> str:
    """Returns the path of the simulation's test program."""
    options = [f"--config=profile.dev.package.{crate}.opt-level=2" for crate in HOT_CRATES]
    command = ["cargo", "test", "--quiet", "--no-run", "--message-format=json-render-diagnostics", *options]
    environment = {"CARGO_TARGET_DIR": str(ROOT / "target")} | os.environ
    output = subprocess.check_output([*command, "--package=ballast-simulation"], cwd=tree, env=environment)
    return str(next(filter(None, (json.loads(line).get("executable") for line in output.splitlines()))))


def violation(program: str, variant: str, seeds: str) -> str | None:
    """The first check that fails under this variant, in any test."""
    environment = os.environ | {"VARIANT": variant, "BALLAST_SEEDS": seeds}
    command = [program, "--nocapture", "--test-threads=8"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        complaints = ""
        for line in run.stderr or ():
            if found := re.match(r"seed \d+: [^:\n]+", line):
                run.kill()
                return found[0]
            complaints += line
    if run.returncode != 0:
        sys.exit(f"{variant}: the simulation failed without a verdict\n{complaints}")
    return None


def main(filters: list[str]) -> int:
    chosen = [variant for variant in VARIANTS if not filters or any(part in variant for part in filters)]
    if not chosen:
        sys.exit(f"no variant's name holds any of {filters}")
    tree = ROOT / "target/variants"
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("target", ".*"))
    plant(tree)
    program = build(tree)
    missed = 0
    for variant in chosen:
        found = violation(program, variant, os.environ.get("BALLAST_SEEDS", SEEDS))
        seed = int(re.findall(r"\d+", found)[0]) if found else 0
        if unprovoked := violation(program, "none", f"{seed}..{seed + 1}"):
            sys.exit(f"with no variant on: {unprovoked}")
        missed += found is None
        print(f"| {variant} | {found or 'NOT CAUGHT'} |", flush=True)
    print(f"{len(chosen) - missed} passed, {missed} failed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
