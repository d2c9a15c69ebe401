//! Computes how many replicas must acknowledge a write.

use crate::transport::{Failure, ReplicaReport, ServerInfo};

/// A replica that has not contacted its primary for longer than this may be unresponsive.
const MAX_RESPONSIVE_LAG_SECONDS: u64 = 1;

/// Combines the primary's own list of replicas with the `report` of the sentinels or the cluster.
///
/// Under Sentinel or Cluster, only a stable report can lower the count below `previous_count`.
pub(super) fn get_required_ack_count(
    report: ReplicaReport,
    server_info: Option<&ServerInfo>,
    previous_count: Option<u32>,
) -> Result<u32, Failure> {
    let count_connected = |max_lag_seconds| {
        let lags = server_info
            .into_iter()
            .flat_map(ServerInfo::get_replica_lags);
        lags.filter(|lag| *lag <= max_lag_seconds).count() as u32
    };
    // `INFO` lists an unresponsive replica for a minute, so `report` decides whether it counts.
    let responsive_count = count_connected(MAX_RESPONSIVE_LAG_SECONDS);
    match report {
        ReplicaReport::Standalone => Ok(count_connected(u64::MAX)),
        ReplicaReport::Stable { replica_count } => Ok(replica_count.max(responsive_count)),
        ReplicaReport::Unstable { replica_count } => Ok(replica_count
            .max(responsive_count)
            .max(previous_count.unwrap_or(0))),
        ReplicaReport::Unavailable(failure) => previous_count
            .map(|count| count.max(responsive_count))
            .ok_or(failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stable_report_lowers_the_previous_count() {
        for (report, previous_count, expected_count) in [
            (ReplicaReport::Stable { replica_count: 1 }, 3, 1),
            (ReplicaReport::Stable { replica_count: 2 }, 3, 2),
            (ReplicaReport::Unstable { replica_count: 1 }, 0, 1),
            (ReplicaReport::Unstable { replica_count: 0 }, 1, 1),
            (
                ReplicaReport::Unavailable(Failure::from_outage("timeout")),
                2,
                2,
            ),
        ] {
            let description = format!("{report:?} after previous_count={previous_count}");
            let count = get_required_ack_count(report, None, Some(previous_count));
            assert_eq!(count.unwrap(), expected_count, "{description}");
        }
    }
}
