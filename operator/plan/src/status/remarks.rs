//! Turns what a round of the balancer found into conditions.

use std::collections::BTreeMap;

use ballast_crds::{Kind, ResourceKey};

use super::report::REPLICAS_BEHIND;
use super::{APPLIED, BALANCED, Finding, READY, ResourceReport, Status};
use crate::balance::{Remark, Round, Weight};

/// The most remarks of one reason that a condition spells out.
const SHOWN: usize = 3;

impl Status {
    /// Adds what only a shell knows: a notice, or a reason for one of the usual conditions to be false.
    pub fn note(&mut self, key: &ResourceKey, finding: &Finding) {
        let Some(report) = self.resources.iter_mut().find(|report| report.key == *key) else { return };
        if report.condition(&finding.type_).is_some() {
            report.overrule(finding.clone());
        } else {
            report.conditions.push(finding.clone());
        }
        self.ready &= finding.type_ != READY;
        self.balanced &= finding.type_ != BALANCED;
    }

    pub(crate) fn heed(&mut self, round: &Round) {
        let mut concerns = BTreeMap::<&ResourceKey, Vec<&Remark>>::new();
        for remark in &round.remarks {
            remark.about.iter().for_each(|key| concerns.entry(key).or_default().push(remark));
        }
        for report in &mut self.resources {
            let mut own = concerns.remove(&report.key).unwrap_or_default();
            if report.key.kind == Kind::StorageCluster {
                own.extend(round.remarks.iter().filter(|it| it.about.is_empty() && it.weight == Weight::Impossible));
                let all: Vec<_> = round.remarks.iter().collect();
                report.object(BALANCED, &all);
                report.advise(&all);
                if !round.edits.is_empty() {
                    let due = Finding::new(BALANCED, false, "Balancing", "splits, merges or moves are due");
                    report.overrule(Finding { is_moving: true, ..due });
                }
                self.balanced = report.is(BALANCED);
            } else {
                report.advise(&own);
            }
            report.object(APPLIED, &own);
        }
    }
}

impl ResourceReport {
    /// Makes a condition false for the gravest of the remarks.
    fn object(&mut self, type_: &str, remarks: &[&Remark]) {
        let gravest = remarks.iter().filter(|it| it.weight != Weight::Advice).min_by_key(|it| it.weight);
        if let Some(gravest) = gravest {
            let finding = Finding::new(type_, false, gravest.reason, message(remarks, gravest.reason));
            self.overrule(Finding { is_moving: gravest.weight == Weight::Due, ..finding });
        }
    }

    /// A fault that was found earlier stands. A replica that is behind is to be expected while copies are made.
    fn overrule(&mut self, new: Finding) {
        let yields = |old: &Finding| {
            old.status || (!old.is_moving && old.reason == REPLICAS_BEHIND) || (old.is_routine() && !new.is_routine())
        };
        if let Some(old) = self.conditions.iter_mut().find(|old| old.type_ == new.type_ && yields(old)) {
            *old = new;
        }
    }

    fn advise(&mut self, remarks: &[&Remark]) {
        for Remark { reason, .. } in remarks.iter().filter(|it| it.weight == Weight::Advice) {
            if self.condition(reason).is_none() {
                self.conditions.push(Finding::new(reason, true, reason, message(remarks, reason)));
            }
        }
    }
}

fn message(remarks: &[&Remark], reason: &str) -> String {
    let mut messages = remarks.iter().filter(|it| it.reason == reason).map(|it| it.message.as_str());
    let shown = messages.by_ref().take(SHOWN).collect::<Vec<_>>().join("; ");
    match messages.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
