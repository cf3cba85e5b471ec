-- For wrk: send REQUEST with NUMBER counting up, and count the answers whose status is not STATUS.
local template, first, most = os.getenv("REQUEST"), os.getenv("FIRST"), os.getenv("MOST")
local expected, threads = tonumber(os.getenv("STATUS")), {}
sent, wrong = 0, 0

function setup(thread) table.insert(threads, thread) end

function request()
    sent = sent + 1
    local text = template:gsub("NUMBER", first + sent % most)
    local head, body = text:match("(.-)\r\n\r\n(.*)")
    return head:gsub("Length: %d+", "Length: " .. #body) .. "\r\n\r\n" .. body
end

function response(status) if status ~= expected then wrong = wrong + 1 end end

function done(summary)
    print("RESULT", summary.requests / summary.duration * 1e6, threads[1]:get("wrong") + summary.errors.connect)
end
