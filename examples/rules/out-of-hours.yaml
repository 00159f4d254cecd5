# Edits at the weekend, or outside 07:00 to 19:00, in New York. The zone's name
# takes care of summer time. One alert stands for a person's next hour of edits.
rules:
  - name: edit_out_of_hours
    severity: low
    when: |
      kind == "edit" && (
        event_time.getDayOfWeek("America/New_York") in [0, 6] ||
        event_time.getHours("America/New_York") < 7 ||
        event_time.getHours("America/New_York") >= 19
      )
    count: 1
    within: 1h
    group_by: actor
    summary: "{{actor}} edited {{edit.table_title}} out of hours"
