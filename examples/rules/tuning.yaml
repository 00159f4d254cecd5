# A rule with a built-in rule's name changes only the keys that it gives.
rules:
  - name: mass_deletion
    count: 200
    within: 10m
    group_by: actor # over all tables
    summary: "{{actor}} deleted {{count}} or more rows within {{within}}"

  - name: column_dropped
    enabled: false
