-- Argo CD's health check for a QueueBinding.

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

-- A condition from before the latest edit says nothing about that edit.
local function holds(name)
  local condition = conditions[name]
  return condition ~= nil and condition.status == "True" and condition.observedGeneration == obj.metadata.generation
end

if holds("Stalled") then
  return { status = "Degraded", message = conditions.Stalled.message }
end
if not holds("Ready") or status.observedGeneration ~= obj.metadata.generation then
  local ready = conditions.Ready
  if ready ~= nil and ready.status ~= "True" and ready.observedGeneration == obj.metadata.generation then
    -- Any other reason, such as a denied queue, lasts until somebody acts.
    local passes = ready.reason == "Starting" or ready.reason == "RollingOut"
    return { status = passes and "Progressing" or "Degraded", message = ready.message }
  end
  return { status = "Progressing", message = "waiting for the controller to apply the spec" }
end
if obj.spec.suspend then
  return { status = "Suspended", message = conditions.Ready.message }
end
if holds("Degraded") then
  return { status = "Degraded", message = conditions.Degraded.message }
end
return { status = "Healthy", message = conditions.Ready.message }
