<?php
/**
 * Plugin Name: Shopdoor
 * Description: Shopdoor checks customers' passwords, and WordPress those of staff. Written by `shopdoor connect wordpress`.
 */

namespace Shopdoor;

// In a network, one site's customer may be another's administrator.
if (!defined('ABSPATH') || is_multisite()) {
    return;
}

const SETTINGS = '{}';  // holds SHOP_KEY, so keep this file private
const PAGE_TIMEOUT = 0.8;  // seconds that an ordinary page waits for Shopdoor
const FORM_TIMEOUT = 5.0;  // and that a call which hashes or writes may take

function setting(string $name) {
    static $settings;
    return ($settings ??= json_decode(SETTINGS, true))[$name];
}

function translate(string $english): string {
    return setting('phrases')[strtok(determine_locale(), '_')][$english] ?? $english;
}

/** "de_DE_formal" becomes "de-DE". */
function language_tag(string $locale): string {
    return implode('-', array_slice(explode('_', $locale), 0, 2));
}

/** A field of the query or the form, as it was typed. */
function field(string $name): string {
    return is_string($_REQUEST[$name] ?? null) ? wp_unslash($_REQUEST[$name]) : '';
}

/** One call to Shopdoor on the visitor's behalf. wp_remote_request would obey the site's proxy and block list. */
final class Call {
    public int $status = 503;
    public array $json = [];
    private array $headers = [];

    public function __construct(string $method, string $path, array $fields = []) {
        $cookies = preg_grep('/^(__Host-)?shopdoor/', array_map('trim', explode(';', $_SERVER['HTTP_COOKIE'] ?? '')));
        $clients = array_filter([$_SERVER['HTTP_X_FORWARDED_FOR'] ?? '', $_SERVER['REMOTE_ADDR'] ?? '']);
        $context = stream_context_create(['http' => [
            'method' => $method,
            'header' => [
                'Authorization: Bearer ' . setting('key'),
                'Content-Type: application/x-www-form-urlencoded',
                'Cookie: ' . implode('; ', $cookies),
                'X-Forwarded-For: ' . implode(', ', $clients),
            ],
            'content' => http_build_query($fields, '', '&'),
            'timeout' => $method === 'GET' ? PAGE_TIMEOUT : FORM_TIMEOUT,
            'ignore_errors' => true,
            'follow_location' => 0,
        ]]);
        $stream = @fopen('http://' . setting('api_host') . setting('api_path') . $path, 'r', false, $context);
        if ($stream && $this->headers = stream_get_meta_data($stream)['wrapper_data']) {
            $this->status = (int) substr($this->headers[0], strlen('HTTP/1.1 '));
            $this->json = (array) json_decode(stream_get_contents($stream), true);
        }
        if (in_array($this->status, [401, 404]) && "$method $path" !== 'GET /session') {
            error_log('Shopdoor: the plugin does not have the present SHOP_KEY. Run `shopdoor connect wordpress`.');
        }
    }

    public function header(string $name): array {
        return array_values(preg_filter("/^$name: */i", '', $this->headers));
    }

    public function pass_cookies_on(): void {
        foreach ($this->header('Set-Cookie') as $cookie) {
            header("Set-Cookie: $cookie", false);
        }
    }
}
