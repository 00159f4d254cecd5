# Edits by anyone whose address is not in your domains. Remove "actor != null" to
# hear also of edits whose author is unknown.
rules:
  - name: edit_by_outsider
    severity: high
    when: |
      kind == "edit" && actor != null &&
      !["@example.com", "@example.org"].exists(domain, actor.lowerAscii().endsWith(domain))
    count: 1
    within: 1h
    group_by: [actor, ds_id]
    summary: "{{actor}}, who is outside the company, edited {{edit.table_title}}"
