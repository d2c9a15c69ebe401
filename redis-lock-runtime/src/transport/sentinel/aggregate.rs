//! Combines the views of several sentinels into one report of a primary's replicas.

use super::view::{ReplicaState, SentinelView};
use crate::config::Address;
use crate::transport::failure::Failure;
use crate::transport::replica_report::ReplicaReport;

/// Counts the replicas that must acknowledge writes to `primary`.
///
/// The report is stable only if a majority of all sentinels names `primary` and no view suggests a
/// failover. Otherwise it counts the promotion candidates in the view that has the most.
pub(super) fn build_replica_report(views: &[SentinelView], primary: &Address) -> ReplicaReport {
    if let Some(newest_view) = find_newest_view(views)
        && newest_view.primary != *primary
    {
        return ReplicaReport::Unavailable(Failure::from_outage(format!(
            "{primary} is no longer the primary; the sentinels report {}",
            newest_view.primary
        )));
    }
    let is_replicating = |state| state == ReplicaState::ReplicatingPrimary;
    let mut replica_counts: Vec<_> = views
        .iter()
        .filter(|view| view.primary == *primary)
        .map(|view| view.count_replicas(primary, is_replicating))
        .collect();
    replica_counts.sort_unstable();
    // This is the lowest count that a majority of the sentinels does not exceed, so a minority
    // cannot exclude a replica. It is `None` unless a majority names `primary`.
    let majority_count = replica_counts.get(get_majority_size(views) - 1);

    // Only the leader of a failover reports it, and the leader may be a sentinel that did not
    // reply. In that case a replica that is not known to replicate `primary` also suggests a
    // failover.
    let is_view_missing = views.len() < count_sentinels(views);
    let is_unconfirmed = |state| {
        matches!(
            state,
            ReplicaState::ReplicatingOtherNode | ReplicaState::Unknown
        )
    };
    let is_failover_possible = views.iter().any(|view| {
        view.is_leading_failover
            || (is_view_missing && view.count_replicas(primary, is_unconfirmed) > 0)
    });
    match majority_count {
        Some(&replica_count) if !is_failover_possible => ReplicaReport::Stable { replica_count },
        _ => {
            let candidate_counts = views
                .iter()
                .map(|view| view.count_promotion_candidates(primary));
            let replica_count = candidate_counts.max().unwrap_or(0);
            ReplicaReport::Unstable { replica_count }
        }
    }
}

/// Returns the view with the highest configuration epoch.
pub(super) fn find_newest_view(views: &[SentinelView]) -> Option<&SentinelView> {
    views.iter().max_by_key(|view| view.epoch)
}

pub(super) fn get_majority_size(views: &[SentinelView]) -> usize {
    count_sentinels(views) / 2 + 1
}

/// Counts all sentinels, including those that did not reply, from the view that lists the most.
fn count_sentinels(views: &[SentinelView]) -> usize {
    let sentinel_counts = views.iter().map(|view| view.other_sentinels.len() + 1);
    sentinel_counts.max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::super::view::Fields;
    use super::*;

    /// The upstream of a listed replica that reports that it is a primary.
    const NO_UPSTREAM: &str = "-";
    /// The upstream of a replica that has not reported since the last failover.
    const UNKNOWN_UPSTREAM: &str = "?";

    fn build_address(host: &str) -> Address {
        Address::Tcp(host.to_owned(), 6379)
    }

    fn build_fields(pairs: &[(&str, &str)]) -> Fields {
        let pairs = pairs.iter();
        pairs
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Builds the view of one of three sentinels. Each of `replicas` is `(host, upstream)`.
    ///
    /// The host `old` was the primary in epoch 1, and the host `a` is the primary in epoch 2.
    fn build_view(primary: &str, flags: &str, replicas: &[(&str, &str)]) -> SentinelView {
        let build_replica = |&(host, upstream): &(&str, &str)| {
            let role = if upstream == NO_UPSTREAM {
                "master"
            } else {
                "slave"
            };
            let upstream_port = if upstream == UNKNOWN_UPSTREAM {
                "0"
            } else {
                "6379"
            };
            build_fields(&[
                ("ip", host),
                ("port", "6379"),
                ("role-reported", role),
                ("master-host", upstream),
                ("master-port", upstream_port),
            ])
        };
        let replicas: Vec<_> = replicas.iter().map(build_replica).collect();
        let epoch = if primary == "old" { "1" } else { "2" };
        let group = build_fields(&[("config-epoch", epoch), ("flags", flags)]);
        let other_sentinels = vec![build_fields(&[("port", "26379")]); 2];
        let primary = build_address(primary);
        SentinelView::new(String::new(), primary, &group, &replicas, &other_sentinels)
    }

    fn build_non_leader_view(replicas: &[(&str, &str)]) -> SentinelView {
        build_view("a", "master", replicas)
    }

    fn build_leader_view(primary: &str, replicas: &[(&str, &str)]) -> SentinelView {
        build_view(primary, "master,failover_in_progress", replicas)
    }

    fn build_report(views: &[SentinelView]) -> ReplicaReport {
        build_replica_report(views, &build_address("a"))
    }

    #[test]
    fn unstable_report_counts_promotion_candidates() {
        let build_unreported_view =
            || build_non_leader_view(&[("old", UNKNOWN_UPSTREAM), ("b", UNKNOWN_UPSTREAM)]);
        let build_reported_view =
            || build_non_leader_view(&[("old", UNKNOWN_UPSTREAM), ("b", "old")]);
        for leader_view in [
            // The leader has not reconfigured `b` yet.
            build_leader_view("a", &[("a", NO_UPSTREAM), ("b", "old")]),
            // `b` has been promoted too.
            build_leader_view("a", &[("a", NO_UPSTREAM), ("b", NO_UPSTREAM)]),
            // A competing leader is still in epoch 1, and may promote `b`.
            build_leader_view("old", &[("a", "old"), ("b", "old")]),
        ] {
            let views = [
                build_unreported_view(),
                build_unreported_view(),
                leader_view,
            ];
            let report = build_report(&views);
            assert_matches!(report, ReplicaReport::Unstable { replica_count: 1 });
        }
        // The leader does not reply.
        let report = build_report(&[build_reported_view(), build_reported_view()]);
        assert_matches!(report, ReplicaReport::Unstable { replica_count: 1 });
        let report = build_report(&[build_unreported_view(), build_unreported_view()]);
        assert_matches!(report, ReplicaReport::Unstable { replica_count: 0 });
    }

    #[test]
    fn stable_report_counts_only_replicas_of_the_primary() {
        for (replicas, expected_count) in [
            ([("old", NO_UPSTREAM), ("b", "a")], 1),
            ([("old", UNKNOWN_UPSTREAM), ("b", "a")], 1),
            ([("old", "a"), ("b", "old")], 1),
            ([("old", "a"), ("b", "alias-of-a")], 2),
        ] {
            let views = [(); 3].map(|()| build_non_leader_view(&replicas));
            assert_matches!(
                build_report(&views),
                ReplicaReport::Stable { replica_count } if replica_count == expected_count,
                "replicas={replicas:?}"
            );
        }
    }
}
